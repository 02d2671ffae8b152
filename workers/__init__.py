"""Processes that hold models and do the jobs."""
