"""The search for a vector that makes the model say a target."""
