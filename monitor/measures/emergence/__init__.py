"""Effective information and causal emergence."""
