import io
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from monitor.analysis.inputs import sheet
from monitor.analysis.inputs.table import from_table
from monitor.errors import InputError, LimitError
from monitor.measures.dynamics.series import standardise
from monitor.measures.tensors import as_tensor
from tests.analysis.runs import quietly

VALUES = (np.random.default_rng(0).normal(size=(40, 3)) * [1, 900, 1] + [0, 1500, 0]).round(2)
FRAME = pd.DataFrame(VALUES, columns=["a", "b", "c"])
CLEAN = FRAME.to_csv(index=False)
GERMAN = FRAME.to_csv(index=False, sep=";", decimal=",")
DAYS = [date(2024, 1, 1) + timedelta(days) for days in range(40)]


def savetxt(**options):
    text = io.StringIO()
    np.savetxt(text, VALUES, **options)
    return text.getvalue()


def with_column(name, values, **options):
    return pd.concat([pd.Series(values, name=name), FRAME], axis=1).to_csv(index=False, **options)


def with_line(number, line, text=CLEAN):
    lines = text.splitlines()
    return "\n".join([*lines[: number - 1], line, *lines[number:]])


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands": FRAME.to_csv(index=False, float_format="{:,.2f}".format),
    "German thousands": FRAME.to_csv(index=False, sep=";", float_format="{:,.2f}".format).translate(
        str.maketrans(",.", ".,")
    ),
    "a BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "a title": "Run 7, second try\n\n" + CLEAN,
    "a padded title and facts": "Run 7;;\nSamples;40;\n;;\n" + GERMAN,
    "a separator line": "sep=;\n" + GERMAN,
    "units": CLEAN.replace("a,b,c\n", "a,b,c\nmV,mV,mV\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "a footer": CLEAN + "\nExported on Monday\n",
    "a total": with_column("day", DAYS) + "Total,1,2,3\n",
    "trailing separators": GERMAN.replace("\n", ";\n"),
    "typographic minus": CLEAN.replace("-", "−"),
    "no header": FRAME.to_csv(index=False, header=False),
    "a title and no header": "Run 7\n" + FRAME.to_csv(index=False, header=False),
    "a pandas index": FRAME.to_csv(),
    "a bare array from pandas": pd.DataFrame(VALUES).to_csv(index=False),
    "numpy's savetxt": savetxt(),
    "savetxt with names": savetxt(header="a b c"),
    "an uneven time": with_column("Time (s)", np.sqrt(np.arange(40))),
    "a time in German": with_column("Zeit", np.arange(40) / 4, sep=";", decimal=","),
    "local dates": with_column("Tag", [f"{day:%d.%m.%Y}" for day in DAYS]),
    "newest first": FRAME.assign(date=DAYS)[::-1].to_csv(index=False),
    "a falling ramp": with_column("lr", np.linspace(1, 0, 40)),
    "a column of text": with_column("note", ["so, so"] * 40),
    "a sparse column": with_column("val_loss", np.resize([0.5, np.nan, np.nan], 40)),
}


@pytest.fixture
def read(tmp_path):
    def read(text, *options, **named):
        path = tmp_path / "series.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return from_table(path, quietly, *options, **named)

    return read


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_same_series(read, text):
    traces = read(text).traces
    np.testing.assert_allclose(standardise(traces.parts), standardise(as_tensor(VALUES.T)))
    assert not traces.segments.any()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no numbers"),
        ("a,b\n", "holds no numbers"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        (f"Température\n{CLEAN}".encode("cp1252"), "not UTF-8"),
        (with_line(2, "1,about 2,3"), "line 2, 'b': 'about 2' is not a number"),
        ("Run 7\nphi\nabout 0.5\n0.4\n0.6\n", "line 3, 'phi'"),
        (with_line(9, "1,2,3,4"), "line 9 has 4 cells"),
        (with_line(9, "1;2.5;3", GERMAN), "line 9, 'b': '2.5' is not a number with ','"),
        (CLEAN + "x,y,z\n" * 20, "line 42, 'a'"),
        (with_column("cost", [f"({n % 7})" for n in range(40)]), "line 2, 'cost'"),
        (with_column("step", [*range(30), *range(10, 20)]), "'step' goes back at line 32"),
        (FRAME.melt(ignore_index=False).sort_index().to_csv(index_label="step"), "mix series"),
        ("step\n1\n2\n3\n", "only a time or an index"),
        ("a;b\n1,234;5\n2,345;7\n", "--decimal"),
        ("a\n0,5\n1,25\n", "one number or two"),
    ],
)
def test_a_file_that_cannot_be_read_for_sure_gets_its_cause(read, text, cause):
    with pytest.raises(InputError, match=r"series\.csv: ") as error:
        read(text)
    assert cause in str(error.value)


def test_the_decimal_mark_settles_a_doubtful_file(read):
    assert read("a\n0,5\n1,25\n", mark=",").mean == 0.875
    assert read("a;b\n1,234;5\n2,346;7\n", ["a"], mark=".").mean == 1790


def test_missing_values_and_missing_steps_are_gaps(read):
    text = with_line(12, "10,1,n/a,3", with_column("step", [*range(30), *range(50, 60)]))
    subject = read(text)
    assert subject.traces.segments.bincount().tolist() == [10, 19, 10]
    assert "from line 12" in " ".join(subject.notes)


def test_the_user_chooses_the_parts_and_the_whole(read):
    subject = read(with_column("cost", ["$5"] * 40), ["c", "a"], "b")
    assert (subject.quantity, len(subject.traces.parts)) == ("b", 2)
    np.testing.assert_allclose(subject.traces.whole, VALUES[:, 1])
    with pytest.raises(InputError, match="named 'd'; its columns are 'a', 'b', 'c'"):
        read(CLEAN, ["d"])


def test_a_file_past_the_limit_is_refused_unread(read, monkeypatch):
    monkeypatch.setattr(sheet, "MAX_BYTES", 100)
    with pytest.raises(LimitError, match="past the limit"):
        read(b"\xff" * 101)
