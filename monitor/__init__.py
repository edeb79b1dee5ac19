"""Watch integrated information (Φ) in a live transformer, record it and replay it.

The public names load on first use, so that `import monitor` does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from monitor.errors import MonitorError

if TYPE_CHECKING:
    from monitor import measures
    from monitor.consumer.watching import watch
    from monitor.measures import phi
    from monitor.producer.attach import attach
    from monitor.producer.probe.prober import Probe
    from monitor.producer.sources.maps.publisher import Publisher
    from monitor.recording import open
    from monitor.records import Level, Reading, Transition

__all__ = [
    "Level",
    "MonitorError",
    "Probe",
    "Publisher",
    "Reading",
    "Transition",
    "attach",
    "measures",
    "open",
    "phi",
    "watch",
]

_HOMES = {
    "Level": "records",
    "Probe": "producer.probe.prober",
    "Publisher": "producer.sources.maps.publisher",
    "Reading": "records",
    "Transition": "records",
    "attach": "producer.attach",
    "open": "recording",
    "phi": "measures",
    "watch": "consumer.watching",
}


def __getattr__(name: str) -> Any:
    if name == "measures":
        return import_module("monitor.measures")
    if name in _HOMES:
        return getattr(import_module(f"monitor.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'monitor' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
