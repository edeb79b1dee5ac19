"""Deliveries that wait for a GPU keep their order, and never hold up the host."""

import threading
from types import SimpleNamespace

from monitor.producer.transfer import DeliveryQueue, PendingCopy


def test_what_is_ready_waits_its_turn_behind_a_slow_copy():
    queue, slow, copied, delivered = DeliveryQueue(), PendingCopy(), threading.Event(), []
    slow.arrivals.append(SimpleNamespace(synchronize=copied.wait))
    queue.post(slow, lambda: delivered.append(0))
    posted = 1
    while not queue.full:
        queue.post(PendingCopy(), lambda number=posted: delivered.append(number))
        posted += 1
    assert delivered == []
    copied.set()
    queue.close(None)
    assert delivered == list(range(posted))
