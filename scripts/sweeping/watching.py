"""Runs something under `monitor.attach`, and gathers what a monitor would receive."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import nn

import monitor
from monitor.config import load_settings
from monitor.records import Event, Frame, Message, Pulse
from monitor.transport.zmq.receiver import Receiver
from monitor.window import Assembler

WINDOW = 12
_PATIENCE = 20.0


@dataclass(frozen=True)
class Seen:
    output: Any
    """Or the exception that was raised."""
    frames: list[Frame]
    """With whole windows."""
    events: list[Event]


def watch(model: nn.Module, action: Callable[[], Any], row: int) -> Seen:
    name = f"sweep-{os.getpid()}"
    handle = monitor.attach(
        model, name=name, tokenizer=str, lossless=True, window=WINDOW, sequence=row
    )
    with handle, Receiver(load_settings(), [handle.name]) as receiver:
        if not handle.wait(_PATIENCE):
            raise TimeoutError("the producer did not notice its monitor")
        try:
            output = action()
        except Exception as error:
            output = error
        # A lossless run ends only once its last bytes have been read.
        closing = threading.Thread(target=handle.close)
        closing.start()
        messages = _until_ended(receiver)
        closing.join()
    frames = [message for message in messages if isinstance(message, Frame)]
    assemblers = {frame.stream: Assembler() for frame in frames}
    windows = [assemblers[frame.stream].add(frame) for frame in frames]
    return Seen(output, windows, [message for message in messages if isinstance(message, Event)])


def _until_ended(receiver: Receiver) -> list[Message]:
    messages: list[Message] = []
    deadline = time.monotonic() + _PATIENCE
    while not any(isinstance(each, Pulse) and each.state != "alive" for each in messages):
        if time.monotonic() > deadline:
            raise TimeoutError("the run did not end")
        messages += receiver.receive(0.01)
    return messages
