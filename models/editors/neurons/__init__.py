"""The parts of the precise editor, which gives each fact neurons of its own."""
