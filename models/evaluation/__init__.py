"""Benchmark scores of a revision, or of a method."""
