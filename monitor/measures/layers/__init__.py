"""Measures of a network's weights and activations."""
