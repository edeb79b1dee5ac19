import pytest
from click.testing import CliRunner

from monitor.cli import main
from tests.diff.runs import save, training
from tests.recording.making import small_chunks
from tests.support import json_lines
from tests.test_package import modules_after


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    made = {
        "good": training(40),
        "again": training(30),
        "<b>bad": training(40, broken=range(25, 40)),
    }
    return [save(folder / f"{name}.mcap", messages) for name, messages in made.items()]


def diff(*arguments, status):
    result = CliRunner().invoke(main, ["diff", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_runs_that_are_alike_exit_with_0_and_say_what_was_left_out(runs):
    good, again, _ = runs
    text = diff(good, again, status=0).stdout
    assert "They are alike." in text
    assert "10 of the readings of A have no partner" in text
    assert diff(good, good, "--json", status=0).stdout == ""


def test_runs_that_differ_exit_with_1_and_say_where(runs):
    good, _, bad = runs
    assert "They first part at step 25, most in L7.H1." in diff(good, bad, status=1).stdout
    [found] = json_lines(diff(good, bad, "--json", status=1).stdout)
    assert found.items() >= {"type": "difference", "layer": 7, "head": 1, "step": 25}.items()
    [back] = json_lines(diff(bad, good, "--json", status=1).stdout)
    assert (back["signal"], back["change"]) == (found["signal"], -found["change"])


def test_every_error_exits_with_2(runs, tmp_path):
    (tmp_path / "text.mcap").write_text("not a recording")
    assert "text.mcap" in diff(runs[0], tmp_path / "text.mcap", status=2).stderr
    assert "does not exist" in diff(runs[0], tmp_path / "absent.mcap", status=2).stderr
    assert "no stream 'encoder'" in diff(*runs[:2], "--stream", "encoder", status=2).stderr
    nan = save(tmp_path / "nan.mcap", training(2, nan_from=0))
    assert "no valid attention" in diff(runs[0], nan, status=2).stderr
    assert "holds one run" in diff(runs[0], status=2).stderr


def test_the_page_has_the_heatmap_and_replaces_only_an_earlier_page(runs, tmp_path):
    good, _, bad = runs
    page = tmp_path / "diff.html"
    page.write_text("mine")
    assert "--force" in diff(good, bad, "-o", page, status=2).stderr
    page.unlink()
    for _ in range(2):
        diff(good, bad, "-o", page, status=1)
    text = page.read_text()
    assert "B less A, in σ" in text
    assert "<td>L7.H1</td>" in text
    assert "&lt;b&gt;bad" in text
    assert "<b>bad" not in text


def test_the_later_parts_of_a_split_recording_are_found(runs, tmp_path):
    with small_chunks():
        split = save(tmp_path / "s.mcap", training(40, broken=range(35, 40)), split_bytes=20_000)
    assert (tmp_path / "s.0002.mcap").exists()
    assert "first part at step 35" in diff(runs[0], split, status=1).stdout


def test_diff_loads_neither_torch_nor_textual(runs):
    arguments = ["diff", *map(str, runs[:2])]
    code = f"from monitor.cli import main; main({arguments!r}, standalone_mode=False)"
    assert not {"torch", "textual"} & modules_after(code)
