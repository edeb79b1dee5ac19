import pandas
import pytest
from click.testing import CliRunner

from monitor.cli import main
from tests.recording.making import generation, record


@pytest.fixture
def export(tmp_path):
    record(tmp_path / "run.mcap", [*generation(10), *generation(3, stream="encoder")])
    command = ["export", str(tmp_path / "run.mcap"), "-o", str(tmp_path / "out.CSV")]
    return lambda *flags: CliRunner().invoke(main, [*command, *flags], catch_exceptions=False)


@pytest.mark.parametrize(
    ("span", "cycles"), [("2:4", [2, 3, 4]), ("8:", [8, 9]), (":1", [0, 1]), ("5", [5])]
)
def test_cycles_and_stream_choose_the_rows(export, tmp_path, span, cycles):
    result = export("--stream", "decoder", "--cycles", span)
    assert (result.exit_code, result.stdout) == (0, "")
    assert f"wrote {len(cycles)} row" in result.stderr
    assert pandas.read_csv(tmp_path / "out.CSV")["cycle"].tolist() == cycles


@pytest.mark.parametrize(("span", "cause"), [("2-4", "not a range"), ("4:2", "ends before it")])
def test_a_bad_range_is_refused(export, span, cause):
    assert cause in export("--cycles", span).stderr


def test_a_range_that_holds_nothing_writes_no_file(export, tmp_path):
    assert "nothing to export" in export("--cycles", "50:").stderr
    assert not (tmp_path / "out.CSV").exists()
