import numpy as np
import pandas
import pytest
from matplotlib import pyplot
from msgspec.structs import replace

import monitor
from monitor.export.formats import export
from monitor.recording.read.selection import Selection
from monitor.records import Event, Frame, Reading, Scalars
from tests.recording.making import generation, only, record, training


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.mcap"


def every_third(steps):
    kept = [m for m in training(steps) if not isinstance(m, Frame) or m.cycle % 3 == 1]
    return [replace(m, seq=m.cycle // 3) if isinstance(m, Frame) else m for m in kept]


def test_numbers_logged_on_cycles_without_a_reading_are_in_every_table(path):
    live = only(Reading, record(path, every_third(8)))
    recording = monitor.open(path)
    export(Selection(recording), csv := path.with_suffix(".csv"))
    export(Selection(recording), npz := path.with_suffix(".npz"), maps=True)
    with np.load(npz) as file:
        arrays = dict(file)
    tables = pandas.DataFrame(recording.rows()), pandas.read_csv(csv)
    for table in *tables, arrays | {"loss": arrays["scalars/loss"]}:
        assert list(table["step"]) == list(range(0, 80, 10))
        assert list(table["loss"]) == pytest.approx([1 / n for n in range(1, 9)])
        assert list(table["phi"][1::3]) == pytest.approx([reading.phi for reading in live])
        assert (np.isnan(table["phi"]).sum(), table["warming"].dtype) == (5, bool)
    assert np.array_equal(arrays["maps"][4], recording.maps(4))
    assert np.isnan(arrays["maps"][3]).all()


def test_a_cycle_without_a_reading_has_one_row_unless_that_would_hide_a_number(path):
    frame, loss = training(1)
    logs = {"a": 1.0}, {"b": 2.0}, {"a": 3.0}
    record(path, [frame, *(replace(loss, cycle=1, values=values) for values in logs)])
    rows = list(monitor.open(path).rows())[1:]
    assert [(row["a"], row.get("b")) for row in rows] == [(1, 2), (3, None)]


def test_the_numbers_on_a_skipped_or_invalid_frame_are_kept(path):
    frames = [replace(f, scalars={"loss": float(f.cycle)}) for f in only(Frame, training(3))]
    frames[2].blocks[0].rows[:] = np.nan
    record(path, frames, skip={1})
    assert [row["loss"] for row in monitor.open(path).rows()] == [0, 1, 2]


def test_the_table_by_head_has_each_heads_own_values(path):
    live = only(Reading, record(path, generation(5, layers=("h.3.attn", "h.7.attn"))))
    recording = monitor.open(path)
    export(Selection(recording), csv := path.with_suffix(".csv"), heads=True)
    for table in pandas.DataFrame(recording.rows("heads")), pandas.read_csv(csv):
        last = table[table["cycle"] == 4]
        assert len(table) == 5 * 4
        assert last[["layer", "head"]].to_numpy().tolist() == [[3, 0], [3, 1], [7, 0], [7, 1]]
        assert last["entropy"].tolist() == pytest.approx(live[4].detail.per_head["entropy"])
        assert table["max_logit"].isna().all()


def test_the_plot_shows_phi_and_every_loss_by_step_and_can_be_saved(path):
    messages = every_third(8)
    event = Event(**only(Scalars, messages)[4].stamp(), kind="collapse", message="")
    live = only(Reading, record(path, [*messages, event]))
    figure = monitor.open(path).plot()
    figure.savefig(png := path.with_suffix(".png"))
    pyplot.close(figure)
    phi, loss = figure.axes
    assert (loss.get_xlabel(), png.read_bytes()[1:4]) == ("step", b"PNG")
    assert phi.lines[1].get_xydata().tolist() == [[10 * r.cycle, r.phi_ema] for r in live]
    assert loss.lines[0].get_ydata().tolist() == [1 / n for n in range(1, 9)]
    assert phi.collections[0].get_segments()[0][0, 0] == 40


def test_the_plot_of_a_run_without_steps_goes_by_cycle_and_breaks_at_a_gap(path):
    record(path, generation(6, run="$a^$"), skip={3})
    figure = monitor.open(path).plot()
    figure.canvas.draw()
    pyplot.close(figure)
    (axes,) = figure.axes
    assert axes.get_xlabel() == "cycle"
    np.testing.assert_array_equal(axes.lines[0].get_xdata(), [0, 1, 2, np.nan, 4, 5])
