"""Reaches an MQTT broker, and reads the runs that a fleet publishes there."""
