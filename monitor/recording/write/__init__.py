"""Writes a recording while a run is being measured."""
