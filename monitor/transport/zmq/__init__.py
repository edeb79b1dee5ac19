"""Carries messages from producers to monitors over ZeroMQ."""
