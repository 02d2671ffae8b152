"""What an audit reads from a model."""
