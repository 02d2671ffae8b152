"""Training a model's own parameters."""
