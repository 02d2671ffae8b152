"""Audits and scans as pages for a reader who has no access to the service."""
