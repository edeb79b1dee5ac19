"""Streams the effective information of a model's dense layers."""
