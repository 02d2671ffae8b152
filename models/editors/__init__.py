"""The editors, and what they share."""
