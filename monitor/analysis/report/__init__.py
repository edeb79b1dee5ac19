"""Writes the findings as text and as an HTML page."""
