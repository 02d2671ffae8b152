"""What the editors that solve for an MLP's update share."""
