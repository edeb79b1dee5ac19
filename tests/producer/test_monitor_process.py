"""A program that records itself, and one that is watched from Python."""

import threading

import psutil
import pytest

import monitor
from monitor.errors import RecordingError
from tests.producer.plain import Decoder
from tests.producer.rig import ids
from tests.support import wait_for


def test_attach_records_from_the_first_cycle_and_leaves_no_process(tmp_path):
    model, path, before = Decoder(), tmp_path / "run.mcap", psutil.Process().children()
    with monitor.attach(model, record=path, lossless=True, window=8) as handle:
        assert handle.latest == {}
        for step in range(3):
            model(ids(1, 12))
            handle.log(step=step, loss=0.5)
        wait_for(lambda: handle.latest.get("step") == 2)
    assert psutil.Process().children() == before
    readings = list(monitor.open(path).readings())
    assert [(one.cycle, one.tokens) for one in readings] == [(0, 8), (1, 8), (2, 8)]
    assert (handle.latest["phi"], handle.latest["loss"]) == (readings[-1].phi, 0.5)

    size = path.stat().st_size
    with pytest.raises(RecordingError, match="force=True"):
        monitor.attach(model, record=path)
    assert path.stat().st_size == size


def test_watch_yields_a_runs_readings_with_their_scalars_until_it_ends():
    def train():
        model = Decoder()
        with monitor.attach(model, name="job", lossless=True) as handle:
            handle.wait(60)
            for step in range(3):
                model(ids(1, 12))
                handle.log(step=step)

    (job := threading.Thread(target=train)).start()
    records = list(monitor.watch("job", detail=True))
    job.join()
    readings = [one for one in records if isinstance(one, monitor.Reading)]
    assert [(one.step, one.detail.heads) for one in readings] == [(n, (2, 2)) for n in range(3)]
