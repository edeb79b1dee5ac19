import json
import math

import numpy as np
import pandas as pd
import pytest

from monitor.analysis.inputs.matrix import read_matrix
from monitor.errors import InputError
from tests.cli.commands.test_analyze import analyze

CHAIN = np.array([[0, 0.75, 0.25], [0.5, 0.5, 0], [0.1, 0.2, 0.7]])


def read(tmp_path, text):
    (path := tmp_path / "chain.csv").write_text(text)
    return read_matrix(path)


def test_analyze_finds_the_emergence_of_three_noisy_states_beside_a_fixed_one(tmp_path):
    np.save(path := tmp_path / "chain.npy", [[1, 1, 1, 0]] * 3 + [[0, 0, 0, 1]])
    found = json.loads(analyze(path, "--transition-matrix", "--json").stdout)
    micro = 0.75 * math.log2(4 / 3) + 0.25 * 2
    assert (found["micro"]["ei"], found["macro"]["ei"]) == pytest.approx((micro, 1))
    assert found["emergence"] == pytest.approx(1 - micro)
    assert found["groups"] == [["0", "1", "2"], ["3"]]
    assert "causal emergence: 0.189 bits" in analyze(path, "--transition-matrix").stdout
    assert "--nis has no effect" in analyze(path, "--transition-matrix", "--nis", status=2).stderr


def test_a_square_table_that_is_read_as_series_names_the_flag(tmp_path):
    np.savetxt(path := tmp_path / "chain.csv", CHAIN, delimiter=",")
    assert "--transition-matrix" in analyze(path).stdout


@pytest.mark.parametrize("names", [None, [1, 2, 3], ["sun", "rain", "snow"]])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
def test_a_matrix_is_read_with_or_without_the_names_of_its_states(tmp_path, names, header, style):
    frame = pd.DataFrame(CHAIN, names, names)
    for index in [False, True][: 1 + (header or names == ["sun", "rain", "snow"])]:
        text = frame.to_csv(header=header, index=index, **style)
        assert np.array_equal(read(tmp_path, text).weights, CHAIN)
        assert np.array_equal(read(tmp_path, f"Weather\n\n{text}Source: us\n").weights, CHAIN)


def test_columns_are_matched_to_rows_by_name(tmp_path):
    matrix = read(tmp_path, "from,b,a\na,0.25,0.75\nb,1,0\n")
    assert (matrix.states, matrix.weights.tolist()) == (["a", "b"], [[0.75, 0.25], [0, 1]])


@pytest.mark.parametrize("text", ["0,1\n1,0\n", "0,1\n0.5,0.5\n", "0,1,2\n3,0,0\n1,1,7\n"])
def test_a_first_row_that_looks_like_numbered_columns_is_kept(tmp_path, text):
    assert read(tmp_path, text).weights.tolist() == np.loadtxt(text.split(), delimiter=",").tolist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0.9,0.3\n0.1,0.7\n", "transpose it"),
        ("0.9,0.1\n0.5,0.2\n", "the row of '1' sums to 0.7"),
        ("1.5,-0.5\n0,1\n", "from '0' to '1' is -0.5"),
        ("0.5,0.5,0\n0,0.5,0.5\n", r"the shape \[2, 3\]"),
        ("0.5,0.5,0\n0.5,,0.5\n0,0,1\n", "line 2 has a missing value"),
        ("0.5,0.5,0\n0.5,x,0.5\n0,0,1\n", "line 2: 'x' is not a number"),
        (",a,c\na,1,0\nb,0,1\n", "different states: 'b', 'c'"),
        (",a,b,All\na,5,1,6\nb,2,7,9\nAll,7,8,15\n", "are totals"),
        ("0,0\n0,0\n", "every weight in it is 0"),
        ("", "no matrix"),
    ],
)
def test_what_is_no_transition_matrix_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)
