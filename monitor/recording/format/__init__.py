"""The bytes of a recording: channels, the MCAP container and its index."""
