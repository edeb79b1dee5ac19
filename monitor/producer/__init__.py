"""All that runs in the user's process. Each of `sources/` finds attention for a `Session`."""

from monitor.producer.channel import CaptureWarning

__all__ = ["CaptureWarning"]
