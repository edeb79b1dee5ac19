"""Starts and supervises the user's program, for `run` and `demo`."""
