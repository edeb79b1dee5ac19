from monitor.cli.lines import LinePrinter
from monitor.config import Settings
from monitor.records import Event, Scalars, Status
from monitor.source import Source
from tests.support import json_lines, make_reading


class Batch(Source):
    def __init__(self, *records):
        super().__init__(Settings())
        self.records = list(records)

    def poll(self, timeout=0.0):
        records, self.records, self.finished = self.records, [], True
        return records


def test_a_warning_about_the_model_gets_its_step_and_a_plain_line_on_stderr(capfd):
    reading = make_reading(7)
    warning = Event(**reading.stamp(), kind="shift", message="L1.H2 \x1b[2Jchanged")
    notice = Event(**reading.stamp(), kind="shift", message="the text changed", severity="info")
    printer = LinePrinter(Batch(reading, warning, notice, Scalars(**reading.stamp(), step=107)))
    printer.follow()
    printer.finish()
    out, err = capfd.readouterr()
    assert [event["step"] for event in json_lines(out, "event")] == [107, 107]
    assert err == "phi-monitor: run / decoder, step 107: L1.H2 \\x1b[2Jchanged\n"


def test_one_runs_end_does_not_part_anothers_reading_from_its_loss(capfd):
    ending, going = make_reading(run="a", producer="pa"), make_reading(run="b", producer="pb")
    loss = Scalars(**going.stamp(), values={"loss": 2.0})
    ends = [Status(run=run, state="ended") for run in "ab"]
    LinePrinter(Batch(ending, going, ends[0], loss, ends[1])).follow()
    assert [
        (r["type"], r["run"], r.get("scalars")) for r in json_lines(capfd.readouterr().out)
    ] == [
        ("reading", "a", {}),
        ("status", "a", None),
        ("reading", "b", {"loss": 2.0}),
        ("status", "b", None),
    ]
