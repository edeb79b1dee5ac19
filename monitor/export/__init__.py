"""Writes a recording as CSV, JSON Lines or NPZ."""
