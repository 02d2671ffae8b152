"""Users' files to what the store keeps."""
