"""Compares two recordings head by head."""
