import subprocess
from pathlib import Path

import pytest

from tests.analysis.runs import record
from tests.support import PHI_MONITOR, make_reading


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("words", ["--help", "config", "info --json RUN", "replay --json RUN"])
def test_a_full_stdout_is_one_line_that_names_the_cause(tmp_path, words):
    run = record(tmp_path / "run.mcap", [make_reading(cycle) for cycle in range(3)])
    command = [*PHI_MONITOR, *(run if word == "RUN" else word for word in words.split())]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr == "Error: cannot write to stdout: No space left on device\n"


def test_a_closed_stdout_is_refused():
    command = ["sh", "-c", '"$@" >&-', "sh", *PHI_MONITOR, "config"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: stdout is closed")
