"""One file for each detector, with what they have in common in `base` and their list in `registry`."""
