"""The kernels are wrapped only while that is of use, and never unwrapped under a running thread."""

import subprocess
import sys

import pytest

PRELUDE = """
import itertools, sys, threading, time, torch, monitor
from monitor.producer.sources.pytorch import kernels
from tests.producer.plain import Decoder
from tests.producer.rig import *

kernels._RETRY_SECONDS = 0
model, text = Decoder(), ids(1, 6)

def wrapped():
    return torch._C._dispatch_has_kernel_for_dispatch_key("aten::_softmax", "BackendSelect")
"""

IDLE = """
handle = monitor.attach(model, lossless=True)
model(text)
assert not wrapped()
with listening(handle) as seen:
    model(text)
    assert wrapped()
assert_window(seen.frames()[0].blocks[0], model.maps(text), 6)
monitor.attach(model).close()
assert not wrapped()
"""

BETWEEN_CYCLES = """
with watching(model, every=40) as seen:
    states = [(model(text), wrapped(), time.sleep(0.002))[1] for _ in range(41)]
assert [states[call] for call in (0, 1, 39, 40)] == [True, True, False, True]
assert [(frame.cycle, frame.heads) for frame in seen.frames()] == [(0, (2, 2)), (40, (2, 2))]
"""

ANOTHER_MODEL_IS_WATCHED = """
other = Decoder()
with watching(other), monitor.attach(model):
    model(text)
    assert wrapped()
"""

ANOTHER_THREAD_COMPUTES = """
done, logits = threading.Event(), torch.randn(4, 64, 64)

def compute():
    while not done.is_set():
        logits.softmax(-1)

with monitor.attach(model):
    (thread := threading.Thread(target=compute)).start()
    for _ in range(200):
        model(text)
    assert wrapped()
    done.set(), thread.join(), model(text)
    assert not wrapped()
"""

THREADS_THAT_COME_AND_GO = """
from concurrent.futures import ThreadPoolExecutor

logits, states = torch.randn(2, 8, 8), set()
with monitor.attach(model), ThreadPoolExecutor(3) as pool:
    for turn in range(1500):
        work = [pool.submit(torch.softmax, logits, -1) for _ in range(turn % 4)]
        kernels.wrappers.install(), kernels.wrappers.remove(), states.add(wrapped())
        assert all(one.result().equal(logits.softmax(-1)) for one in work)
assert False in states
"""

CTRL_C_AT_ANY_LINE = """
def interrupted(work, line):
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt as error:
        return error  # A notebook keeps it, and with it every frame.
    finally:
        sys.settrace(None)

install, remove, errors = kernels.wrappers.install, kernels.wrappers.remove, []
kernels.threads.others_wait = lambda: True
install()
for before, work in (remove, install), (install, remove):
    for after in install, remove:
        for line in itertools.count():
            before()
            if (error := interrupted(work, line)) is None:
                break
            errors.append(error), after()
            states = {op.is_wrapped() for op in kernels.readers.READERS}
            assert states == {after == install}, line
assert len(errors) > 40
"""


@pytest.mark.parametrize(
    "case",
    [
        "IDLE",
        "BETWEEN_CYCLES",
        "ANOTHER_MODEL_IS_WATCHED",
        "ANOTHER_THREAD_COMPUTES",
        "THREADS_THAT_COME_AND_GO",
        "CTRL_C_AT_ANY_LINE",
    ],
)
def test_in_a_process_with_no_thread_of_another_test(case, request):
    command = [sys.executable, "-W", "error::UserWarning", "-c", PRELUDE + globals()[case]]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
