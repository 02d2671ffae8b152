"""The forward pass over tokens that are packed into one row."""
