"""Reads recordings, including split and damaged ones."""
