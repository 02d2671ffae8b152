"""Completions for users."""
