"""A host whose monitor is killed or frozen, or which is itself interrupted."""

import gc
import signal
import subprocess
import sys
import threading
import weakref
from contextlib import contextmanager

import psutil
import pytest
import torch
import transformers

import monitor
from monitor.config import load_settings
from monitor.transport.zmq.discovery import live_runs
from monitor.transport.zmq.receiver import Receiver
from tests.producer.plain import Decoder
from tests.producer.rig import (
    CACHE,
    Seen,
    assert_identical,
    assert_window,
    generate,
    ids,
    listening,
    tiny,
    watching,
)
from tests.support import PHI_MONITOR, wait_for

TEXT = ids(1, 6)

HOST = """
import torch, monitor
from tests.producer.plain import Decoder

model, text = Decoder(), torch.ones(1, 512, dtype=torch.long)
handle = monitor.attach(model, name="host", window=512, budget=1)
handle.wait()
print("watched", flush=True)
input()
for _ in range(60):  # 120 MiB, more than any socket holds.
    model(text)
print(handle.watched)
"""


@contextmanager
def process(*command, **options):
    with subprocess.Popen(command, text=True, **options) as running:
        try:
            yield running
        finally:
            running.kill()


def watch(name):
    return process(*PHI_MONITOR, "watch", "--json", name, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("lossless", [False, True])
def test_capture_stops_when_the_monitor_is_killed_and_resumes_for_the_next(lossless):
    model, labelled = Decoder(), []
    unwatched = model(TEXT)
    handle = monitor.attach(model, lossless=lossless, groups=lambda *_: labelled.append(1))
    with handle:
        with watch(handle.name):
            assert handle.wait(60)
            model(TEXT)
        wait_for(lambda: (assert_identical(model(TEXT), unwatched), not handle.watched)[-1])
        captured = len(labelled)
        model(TEXT)
        assert len(labelled) == captured > 0
        with listening(handle) as seen:
            model(TEXT)
    assert_window(seen.frames()[0].blocks[0], model.maps(TEXT), 6)


def test_the_host_exits_while_its_monitor_is_frozen(request):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with (
        process(sys.executable, "-c", HOST, cwd=request.config.rootpath, **pipes) as host,
        watch("host") as frozen,
    ):
        assert host.stdout.readline() == "watched\n"
        frozen.send_signal(signal.SIGSTOP)
        assert (*host.communicate("\n", timeout=120), host.returncode) == ("True\n", "", 0)
        assert psutil.Process(frozen.pid).status() == psutil.STATUS_STOPPED
    assert not live_runs(load_settings())


def interrupted(call, nth):
    """Ctrl-C as the nth Python function is entered. Whether `call` got that far."""
    entries = iter(range(nth, -1, -1))

    def profile(frame, event, _):
        if event == "call" and next(entries) == 0:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        call()
    except KeyboardInterrupt:
        # As in a notebook, the traceback is still alive when the user goes on.
        assert (torch.ones(1, requires_grad=True) * 2).requires_grad
        return True
    finally:
        sys.setprofile(None)
    return False


# Closing a generator counts as entering it, and Python drops what is raised there.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_point_leaves_autograd_on_and_no_lock_held():
    model = Decoder(depth=1)
    with watching(model, events=True, lossless=False, budget=1) as seen:
        model(TEXT)
        assert 100 < sum(interrupted(lambda: model(TEXT), nth) for nth in range(600)) < 600
        other = threading.Thread(target=model, args=(ids(1, 7),), daemon=True)
        seen.poll(), other.start(), other.join(30)
        assert not other.is_alive()
    assert_window(seen.frames()[-1].blocks[0], model.maps(ids(1, 7)), 7)


def test_an_interrupt_as_a_direct_call_of_forward_ends_is_not_lost():
    def interrupt(*_):
        raise KeyboardInterrupt

    model = Decoder()
    with watching(model, groups=interrupt), pytest.raises(KeyboardInterrupt):
        model.forward(TEXT), model.forward(TEXT)


def test_capture_keeps_no_cache_or_model_alive():
    model = tiny("llama")
    with listening(monitor.attach(model, lossless=True)) as seen:
        generate(model, TEXT, 3, num_beams=2)
        cache = transformers.DynamicCache()
        model(TEXT, **{CACHE: cache})
        model(TEXT[:, :1], **{CACHE: cache})
        held = [weakref.ref(one) for one in (model, cache, next(iter(cache))[0])]
        gc.disable()  # On a GPU, memory that waits for the collector is memory lost.
        del model, cache
        alive = [one() for one in held]
        gc.enable()
    assert (alive, len(seen.frames())) == ([None] * 3, 5)


TERMINATED = """
import os, signal, time, transformers, monitor
from tests.producer.rig import ids, steps, tiny

model = tiny("llama").requires_grad_(False)
monitor.attach(model, name="terminated", budget=1).wait()
for _ in steps(model, ids(1, 12), transformers.DynamicCache()):
    pass
time.sleep(0.2)  # The last frame has been handed to ZeroMQ's thread, which needs its turn to run.
os.kill(os.getpid(), signal.SIGTERM)
"""


def test_sigterm_loses_no_step_that_ran(request):
    with (
        Receiver(load_settings(), ["terminated"]) as receiver,
        process(sys.executable, "-c", TERMINATED, cwd=request.config.rootpath) as host,
    ):
        seen = Seen(receiver)
        seen.until_ended()
        assert host.wait() == -signal.SIGTERM
    assert [frame.blocks[0].end for frame in seen.frames()] == list(range(1, 13))
