"""Asking for facts, matching answers and running the gates."""
