"""From a request to a proved patch."""
