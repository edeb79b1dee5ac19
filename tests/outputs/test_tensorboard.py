import contextlib
import shutil
import sys

import pytest
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

from monitor.config import Settings
from monitor.errors import ConfigError
from monitor.outputs.tensorboard import TensorBoardOutput
from monitor.records import Status
from monitor.signals import SUMMARISED
from tests.support import make_reading, wait_for
from tests.transport.mqtt.samples import make_scalars


def open_output(folder, emit):
    return TensorBoardOutput(Settings(tensorboard=str(folder)), emit)


def write(folder, records):
    told = []
    with contextlib.closing(open_output(folder, told.append)) as output:
        for record in records:
            output.write(record)
    assert told == []


def read(folder):
    """{run: {tag: [(step, value)]}}, as TensorBoard itself finds them."""
    runs = EventMultiplexer().AddRunsFromDirectory(str(folder)).Reload()
    return {
        run: {tag: [(e.step, e.value) for e in runs.Scalars(run, tag)] for tag in tags["scalars"]}
        for run, tags in runs.Runs().items()
    }


def test_phi_lands_on_the_step_that_was_logged_after_its_reading(tmp_path):
    records = []
    for cycle, phi in enumerate([0.25, 0.5, 0.75]):
        records += [make_reading(cycle, phi), make_scalars(cycle, step=100 + cycle, loss=1.0)]
    write(tmp_path, records)

    curves = read(tmp_path)["phi-monitor/run/decoder"]
    assert curves["phi/phi"] == [(100, 0.25), (101, 0.5), (102, 0.75)]
    assert curves["phi/level"] == [(100, 0), (101, 1), (102, 3)]
    assert [step for step, _ in curves["phi/dphi_dt"]] == [101, 102]  # The first is null, not 0.


def test_every_signal_of_the_table_gets_a_curve(tmp_path):
    values = {name: 0.25 for name in SUMMARISED if name not in ("phi", "nats")}
    write(tmp_path, [make_reading(0, step=1, shift=0.5, **values)])
    curves = read(tmp_path)["phi-monitor/run/decoder"]
    assert curves.keys() >= {f"phi/{name}" for name in (*SUMMARISED, "shift")}
    assert curves["phi/max_logit"] == [(1, 0.25)]


def test_steps_and_cycles_never_share_a_curve(tmp_path):
    records = []
    for cycle in range(9):  # Three micro-batches a step.
        records += [make_reading(cycle, 0.5), make_reading(cycle, 0.25, stream="encoder")]
        if cycle % 3 == 2:
            records.append(make_scalars(cycle, step=cycle // 3))
    write(tmp_path, records)

    runs = read(tmp_path)
    assert runs["phi-monitor/run/decoder"]["phi/phi"] == [(0, 0.5), (1, 0.5), (2, 0.5)]
    assert runs["phi-monitor/run/decoder"]["phi_by_cycle/phi"] == [(0, 0.5), (1, 0.5)]
    assert runs["phi-monitor/run/encoder"]["phi_by_cycle/phi"] == [(c, 0.25) for c in range(9)]


def test_micro_batches_and_an_evaluation_each_give_one_point_at_their_step(tmp_path):
    def batches(first, step, values, **fields):
        return [
            make_reading(cycle, phi, step=step, max_logit=8 * phi, **fields)
            for cycle, phi in enumerate(values, first)
        ]

    def curves(stream):
        return read(tmp_path).get(f"phi-monitor/run/{stream}")

    records = batches(0, 900, [0.25, 0.75]) + batches(0, 901, [0.5, 0, 0.25], stream="eval")
    records += batches(2, 901, [1, 0.5]) + batches(4, 902, [0.5, 0.5])
    with contextlib.closing(open_output(tmp_path, print)) as output:
        for record in records:
            output.write(record)
        wait_for(lambda: curves("eval"))  # It does not wait for the next evaluation.
    assert curves("eval")["phi/phi"] == [(901, 0.25)]
    assert curves("decoder")["phi/phi"] == [(900, 0.5), (901, 0.75), (902, 0.5)]
    assert curves("decoder")["phi/max_logit"] == [(900, 6), (901, 8), (902, 4)]
    assert curves("decoder")["phi/phi_ema"] == [(900, 0.75), (901, 0.5), (902, 0.5)]


def test_any_name_gets_a_folder_of_its_own_inside_the_logs(tmp_path):
    names = ["..", "../../up", "/", "a/b", "a-b", "nul\0", "実" * 500, "実" * 501]
    write(tmp_path / "logs", [make_reading(run=name, stream=name, producer=name) for name in names])
    assert [path.name for path in tmp_path.iterdir()] == ["logs"]
    assert [run.count("/") for run in read(tmp_path / "logs")] == [2] * len(names)


def test_a_resumed_run_adds_to_its_curves(tmp_path):
    write(tmp_path, [make_reading(0, 0.25, step=1)])
    write(tmp_path, [make_reading(0, 0.5, step=2)])
    assert sorted(read(tmp_path)["phi-monitor/run/decoder"]["phi/phi"]) == [(1, 0.25), (2, 0.5)]


def test_a_runs_last_reading_shows_while_the_consumer_goes_on(tmp_path):
    with contextlib.closing(open_output(tmp_path, print)) as output:
        output.write(make_reading(0))
        output.write(Status(run="run", state="ended"))
        wait_for(lambda: read(tmp_path).get("phi-monitor/run/decoder"))


def test_a_folder_that_fails_later_is_told_once_and_stops_nothing_else(tmp_path):
    told = []
    with contextlib.closing(open_output(tmp_path / "logs", told.append)) as output:
        shutil.rmtree(tmp_path / "logs")
        (tmp_path / "logs").touch()
        for cycle in range(4):
            output.write(make_reading(cycle))
            if cycle == 1:
                wait_for(lambda: told)
    [event] = told
    assert "Not a directory" in event.message


def test_a_folder_that_cannot_be_made_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="cannot write TensorBoard logs"):
        open_output(tmp_path / "file", print)


def test_without_the_extra_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[tensorboard\]'"):
        open_output(tmp_path, print)
