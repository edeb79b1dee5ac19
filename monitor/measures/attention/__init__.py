"""Φ and the other measures of attention maps."""
