"""The gateway. It never imports torch or transformers."""
