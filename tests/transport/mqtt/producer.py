"""A run that changes level every few cycles until it is stopped. It starts fast: it has no torch.

python -m tests.transport.mqtt.producer NAME [STREAM]
"""

import itertools
import signal
import sys
import time

import numpy as np

from monitor.config import load_settings
from monitor.transport.zmq.sender import Sender
from tests.support import make_frame, random_maps
from tests.transport.mqtt.samples import SECRET

TOKENS = 16


def main(name, stream="decoder"):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    sender = Sender(name, load_settings())
    apart, mixed = np.eye(TOKENS)[None], random_maps(1, TOKENS, causal=False, sharpness=6)
    for cycle in itertools.count():
        stamp = {"run": name, "stream": stream, "producer": sender.producer, "time": sender.now()}
        maps = mixed if cycle // 10 % 2 else apart
        sender.send(make_frame(maps, cycle, tokens=(SECRET,) * TOKENS, causal=False, **stamp))
        time.sleep(0.03)


if __name__ == "__main__":
    main(*sys.argv[1:])
