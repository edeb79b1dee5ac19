"""Finds what has changed inside the model, and where. `diagnostician.py` ties it together."""
