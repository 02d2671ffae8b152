"""Metrics, and the checks that gate an edit."""
