"""All knowledge of transformers: loading, tokenising, running blocks, generating and patching."""
