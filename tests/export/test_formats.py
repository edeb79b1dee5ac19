import csv
import signal
import stat
import subprocess
import sys

import numpy as np
import pandas
import pytest
from msgspec.structs import replace

import monitor
from monitor.errors import RecordingError
from monitor.export.formats import as_text, export
from monitor.recording.read.marks import marks_path
from monitor.recording.read.selection import Selection
from monitor.records import Reading, Scalars, Transition
from tests.recording.making import as_json, generation, only, record, training


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


def write(path, name, stream=None, cycles=Selection.cycles, **options):
    export(Selection(monitor.open(path), stream, cycles), path.with_name(name), **options)
    return path.with_name(name)


def test_csv_has_exact_numbers_and_a_column_for_a_scalar_that_appears_late(path):
    messages = list(training(4))
    live = record(path, [*messages, Scalars(**messages[-1].stamp(), values={"accuracy": 0.5})])
    table = pandas.read_csv(write(path, "out.csv"), converters={"phi": float})
    assert table["phi"].tolist() == [reading.phi for reading in only(Reading, live)]
    assert table["loss"].tolist() == [1, 1 / 2, 1 / 3, 1 / 4]
    assert table["accuracy"].isna().tolist() == [True, True, True, False]
    assert (table.columns[0], table["warming"].dtype) == ("run", bool)


@pytest.mark.parametrize(
    "text",
    [
        "=1+1",
        " =A1",
        "+x",
        "-x",
        "@SUM(A1)",
        "\t=1",
        "＝1",
        "007",
        " 1e5",
        "1/2",
        "$5",
        "TRUE",
        "Mar 1",
        "'s",
    ],
)
def test_what_a_spreadsheet_would_convert_is_marked_as_text(text):
    assert as_text(text) == "'" + text


@pytest.mark.parametrize("text", [" the", "run-7", ",", "\n", "truer", " March", "猫", ""])
def test_plain_text_is_left_alone(text):
    assert as_text(text) == text


def test_tokens_run_names_and_scalar_names_stay_text_in_csv(path):
    frames = generation(4, run="=cmd|x", scalars={"@name": -1.0})
    tokens = "=1+1", 'a,"b"\n', "猫", "42"
    record(
        path,
        [
            replace(f, blocks=(replace(f.blocks[0], tokens=(t,)),))
            for f, t in zip(frames, tokens, strict=True)
        ],
    )
    out = write(path, "out.csv")
    assert out.read_bytes().startswith(b"\xef\xbb\xbf")
    with out.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["token"] for row in rows] == ["'=1+1", 'a,"b"\n', "猫", "'42"]
    assert (rows[0]["run"], rows[0]["'@name"]) == ("'=cmd|x", "-1.0")


def test_csv_of_transitions(path):
    live = only(Transition, record(path, generation()))
    table = pandas.read_csv(write(path, "out.csv", transitions=True))
    assert table["to"].tolist() == [transition.after for transition in live]


def test_json_lines_are_the_records(path):
    live = record(path, generation())
    assert write(path, "out.jsonl", detail=True).read_bytes().splitlines() == as_json(live)


def test_npz_has_the_readings_each_head_and_the_maps_without_pickle(path):
    live = only(Reading, record(path, generation(300, scalars={"train/loss": 2.0})))
    with np.load(write(path, "out.npz", maps=True)) as arrays:
        arrays = dict(arrays)
    assert arrays["phi"].tolist() == [reading.phi for reading in live]
    assert arrays["level"].tolist() == [reading.level for reading in live]
    assert np.array_equal(arrays["per_head/ei"], [each.detail.per_head["ei"] for each in live])
    assert (arrays["heads"].tolist(), arrays["run"], arrays["scalars/train/loss"][9]) == (
        [2, 2],
        "run",
        2,
    )
    assert np.isnan(arrays["dphi_dt"][0])
    assert arrays["text"][2].tolist() == ["t0", "t1", "t2", "", "", "", "", ""]
    assert np.array_equal(arrays["maps"][299], monitor.open(path).maps(299))
    assert np.array_equal(arrays["maps"][2, :, :3, :3], monitor.open(path).maps(2))
    assert np.isnan(arrays["maps"][2, :, 3:]).all()


def test_npz_of_some_cycles_has_their_whole_windows(path):
    record(path, generation(), skip={31})
    with np.load(write(path, "out.npz", cycles=range(30, 33), maps=True)) as arrays:
        assert arrays["cycle"].tolist() == [30, 32]
        assert np.array_equal(arrays["maps"], [monitor.open(path).maps(each) for each in (30, 32)])


def test_npz_numbers_the_streams_unless_one_is_chosen(path):
    record(path, [*generation(5), *generation(7, stream="encoder")])
    with np.load(write(path, "all.npz")) as arrays:
        assert (arrays["1/stream"], len(arrays["0/phi"]), len(arrays["1/phi"])) == ("encoder", 5, 7)
    with np.load(write(path, "one.npz", "encoder")) as arrays:
        assert len(arrays["phi"]) == 7


def test_an_export_is_private_and_replaces_a_file_only_by_force(path):
    record(path, generation(3))
    path.with_name("out.csv").write_text("precious")
    with pytest.raises(RecordingError, match=r"exists.*--force"):
        write(path, "out.csv")
    assert stat.S_IMODE(write(path, "out.csv", force=True).stat().st_mode) == 0o600


def test_not_even_force_replaces_a_recording_or_its_marks(path):
    record(path, generation(3))
    path.with_name("link.csv").symlink_to(path)
    for name in "link.csv", marks_path(path).name:
        with pytest.raises(RecordingError, match="one of the inputs"):
            write(path, name, force=True)
    record(path.with_name("misnamed.csv"), generation(3))
    with pytest.raises(RecordingError, match="is a recording"):
        write(path, "misnamed.csv", force=True)


def test_a_failed_export_leaves_the_old_file_and_nothing_else(path):
    record(path, generation(3))
    path.with_name("out.npz").write_text("precious")
    with pytest.raises(RecordingError, match="no stream 'typo'"):
        write(path, "out.npz", "typo", force=True)
    assert path.with_name("out.npz").read_text() == "precious"
    assert len(list(path.parent.iterdir())) == 2


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [("out.xlsx", {}, r"must end in \.csv"), ("out.csv", {"maps": True}, r"--maps is for a \.npz")],
)
def test_a_format_that_cannot_hold_what_was_asked_is_refused(path, name, options, cause):
    record(path, generation(3))
    with pytest.raises(RecordingError, match=cause):
        write(path, name, **options)


EXPORTER = """
import sys, time
from pathlib import Path
import monitor
from monitor.export.formats import export
from monitor.recording.read.selection import Selection

def pause(share):
    if any(Path(sys.argv[1]).parent.glob(".phi-*")):
        print("writing", flush=True)
        time.sleep(600)

export(Selection(monitor.open(sys.argv[1]), progress=pause), Path(sys.argv[2]))
"""


def test_a_terminated_export_leaves_nothing(path):
    record(path, generation(70))
    command = [sys.executable, "-c", EXPORTER, path, path.with_suffix(".npz")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as exporter:
        assert exporter.stdout.readline() == b"writing\n"
        exporter.terminate()
    assert (exporter.returncode, list(path.parent.iterdir())) == (-signal.SIGTERM, [path])
