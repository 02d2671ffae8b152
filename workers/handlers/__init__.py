"""One handler for each kind of job: read the request, call the library, store the artifact, commit."""
