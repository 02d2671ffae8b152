"""Comparing a whole model with its reference."""
