"""What goes over the wire, one file per resource. Only pydantic, so that the client starts quickly."""
