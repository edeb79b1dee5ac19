"""Gets the monitor into a program that is already running."""
