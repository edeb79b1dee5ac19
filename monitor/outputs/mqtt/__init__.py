"""Publishes a consumer's records to an MQTT broker."""
