"""A recorded shift, and a signal that begins partway, reach every command that reads a file."""

import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from monitor.cli import main
from monitor.records import Event, HeadChange, Scalars
from monitor.signals import SIGNALS
from tests.analysis.runs import head_series, readings_of, record

MESSAGE = "=L2.H1 <b>changed</b>"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    items = []
    for reading in readings_of(head_series(8)):
        if reading.cycle < 4:
            known = {k: v for k, v in reading.detail.per_head.items() if k != "distance"}
            reading = replace(
                reading, learning=True, detail=replace(reading.detail, per_head=known)
            )
        items.append(reading)
        if reading.cycle == 6:
            heads = (HeadChange(layer=2, head=1, signal="entropy", change=-1.5),)
            items.append(
                Event(**reading.stamp(), kind="shift", message=MESSAGE, layer=2, heads=heads)
            )
        items.append(Scalars(**reading.stamp(), step=100 + reading.cycle))
    return record(tmp_path_factory.mktemp("events") / "run.mcap", items, readings_only=True)


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_info_lists_it_with_its_step(path):
    assert f"warning    shift at step 106: {MESSAGE}" in run("info", path)
    [stream] = json.loads(run("info", path, "--json"))["streams"]
    assert [event["layer"] for event in stream["diagnoses"]] == [2]


def test_the_csv_of_events_names_its_heads_and_keeps_its_message_as_text(path, tmp_path):
    run("export", path, "--events", "-o", tmp_path / "events.csv")
    [row] = csv.DictReader((tmp_path / "events.csv").read_text("utf-8-sig").splitlines())
    assert (row["kind"], row["step"], row["layer"]) == ("shift", "106", "2")
    assert (row["heads"], row["message"]) == ("L2.H1 entropy -1.5 bits", f"'{MESSAGE}")


def test_the_npz_has_a_signal_that_begins_partway(path, tmp_path):
    run("export", path, "-o", tmp_path / "run.npz")
    with np.load(tmp_path / "run.npz") as arrays:
        assert arrays["learning"].dtype == bool
        assert np.array_equal(np.isnan(arrays["per_head/distance"]).all(1), arrays["learning"])


def test_the_report_shows_it_and_has_a_heatmap_of_every_signal(path, tmp_path):
    assert f"shift at step 106: {MESSAGE}" in run("analyze", path, "-o", tmp_path / "run.html")
    page = (tmp_path / "run.html").read_text()
    assert "<code>L2.H1 entropy -1.5 bits</code>" in page
    assert "<b>changed" not in page
    assert all(f"mean {signal.label}" in page for signal in SIGNALS.values())
