"""The attention head with which the precise editor carries a tag from a name to the answer."""
