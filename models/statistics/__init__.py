"""What a model does on ordinary text."""
