"""Where a live consumer's records go besides the screen and the recording."""
