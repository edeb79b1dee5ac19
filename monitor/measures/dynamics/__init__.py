"""Measures of time series, such as a run's Φ."""
