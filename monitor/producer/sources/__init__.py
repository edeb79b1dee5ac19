"""The places that attention can come from. Each is imported only when it is used."""
