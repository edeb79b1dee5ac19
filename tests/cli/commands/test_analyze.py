import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from monitor.cli import main
from tests.analysis.runs import frames_of, record_measured, sharpening
from tests.measures.processes import overlapping
from tests.recording.making import serving
from tests.support import cli

HOSTILE = "</code><script>document.title=1</script>$\\frac$&lt;日本\x1b[2J"
SHOWN = HOSTILE.replace("\x1b", "\\x1b")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data)


def analyze(*args, status=0):
    result = CliRunner().invoke(main, ["analyze", *map(str, args)], catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A recording of two streams, whose name, layers and tokens all try to be markup."""
    names = {"run": HOSTILE, "layers": (HOSTILE, "layer1"), "tokens": (HOSTILE,) * 16}
    frames = frames_of(sharpening(60), **names) + frames_of(sharpening(3), stream="eval", **names)
    return record_measured(tmp_path_factory.mktemp("analyze") / "run.mcap", frames)


@pytest.fixture(scope="module")
def report(run):
    path = run.with_suffix(".html")
    return path, cli("analyze", run, "-o", path).stdout


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "series.csv"
    pd.DataFrame(overlapping((2, 20)).T, columns=["$x^$ <b>", "y"]).to_csv(path)
    return path


def test_the_summary_covers_each_stream_and_keeps_names_from_the_terminal(report):
    _, printed = report
    assert f"{SHOWN} / decoder" in printed
    assert "\x1b" not in printed
    assert "MINIMAL → " in printed
    assert "Causal density" in printed
    assert "need 32 samples, and there are 3" in printed


def test_the_page_is_private_self_contained_and_has_every_section(report):
    path, _ = report
    page = Page(path.read_text())
    assert path.stat().st_mode & 0o777 == 0o600
    assert all(link.startswith(("#", "data:")) for link in page.links)
    headings = {"Φ and levels", "The heads behind each transition", "ΦID by layer"}
    assert headings | {"The emergent macro grouping", "The ordinal network"} <= set(page.texts)
    assert page.tags.count("svg") >= 8
    assert "script" not in page.tags
    assert SHOWN in page.texts


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_shows_tokens_as_text(report, tmp_path):
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom"
    browser = ["chromium", *flags.split(), f"--user-data-dir={tmp_path}", report[0].as_uri()]
    page = Page(subprocess.run(browser, capture_output=True, text=True, check=True).stdout)
    assert "script" not in page.tags
    assert {SHOWN, "run.mcap · phi-monitor"} <= set(page.texts)


def test_json_is_one_strict_object_for_the_chosen_stream_and_repeats_exactly(run):
    first, second = (analyze(run, "--json", "--stream", "decoder").stdout for _ in range(2))
    findings = json.loads(first, parse_constant=pytest.fail)
    assert (findings["samples"], len(findings["atoms"])) == (60, 16)
    assert first == second


def test_a_column_name_stays_text_in_a_plot(table):
    analyze(table, "--whole", "$x^$ <b>", "-o", table.with_suffix(".html"))
    assert "$x^$ <b>" in Page(table.with_suffix(".html").read_text()).texts


def test_flags_say_how_an_array_is_measured(tmp_path):
    np.save(tmp_path / "maps.npy", sharpening(2))
    assert "2 × 2 × 3, on 8 tokens" in analyze(tmp_path / "maps.npy", "--window", 8).stdout


def test_only_an_earlier_report_is_replaced_without_force(table):
    page = table.with_suffix(".html")
    page.write_text("mine")
    assert "--force" in analyze(table, "-o", page, status=1).stderr
    assert page.read_text() == "mine"
    analyze(table, "-o", page, "--force")
    analyze(table, "-o", page)


def test_a_page_never_replaces_its_input(table):
    before, link = table.read_bytes(), table.with_suffix(".html")
    link.symlink_to(table)
    assert "one of the inputs" in analyze(table, "-o", link, "--force", status=1).stderr
    assert "must end in .html" in analyze(table, "-o", table, status=2).stderr
    assert table.read_bytes() == before


def test_a_flag_for_another_kind_of_file_is_refused(run, table):
    assert "is read as a recording" in analyze(run, "--window", 8, status=2).stderr
    assert "is read as a CSV" in analyze(table, "--stream", "eval", status=2).stderr


def test_without_matplotlib_the_summary_works_and_the_page_says_what_to_install(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "20 samples" in analyze(table).stdout
    assert (
        "pip install '.[report]'"
        in analyze(table, "-o", table.with_suffix(".html"), status=1).stderr
    )


@pytest.mark.parametrize(("lengths", "stretches"), [([50] * 3, 3), ([8] * 40, 40), ([2, 2], 0)])
def test_a_report_of_many_requests_has_a_stretch_for_each(tmp_path, lengths, stretches):
    path = record_measured(tmp_path / "run.mcap", serving(lengths))
    findings = json.loads(analyze(path, "--json", "-o", tmp_path / "report.html").stdout)
    assert (findings["samples"], findings["stretches"]) == (sum(lengths), stretches)
    assert "requests are pooled" in (tmp_path / "report.html").read_text()
