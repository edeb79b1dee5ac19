import msgspec
import numpy as np
import pytest
import torch

from monitor.analysis.chains import ordinal_shapes
from monitor.analysis.findings import analyse, squeeze
from monitor.analysis.report.page import render
from monitor.analysis.report.summary import summary
from monitor.analysis.wording import TERMS, verdict
from monitor.consumer.traces import criteria
from monitor.measures.emergence.ordinal import ordinal_partition
from tests.analysis.runs import quietly, subject_of
from tests.measures.processes import overlapping, simulate_var

NOISE = overlapping((4, 300), 8)


def verdicts(series):
    return {row.name: verdict(row) for row in analyse(subject_of(series), quietly).measures}


def test_independent_series_with_memory_stand_out_in_nothing():
    assert verdicts(NOISE) == dict.fromkeys(TERMS, "within")


def test_series_that_drive_each_other_stand_out():
    found = verdicts(simulate_var(np.full((4, 4), 0.2), 1000))
    ties = (
        "phi_r",
        "phi_r_discrete",
        "synchrony",
        "causal_density",
        "o_information_3",
        "activity_phi",
    )
    assert {found[name] for name in ties} == {"above"}
    assert found["memory"] == "within"


def test_the_unit_of_the_whole_moves_neither_psi_nor_its_baseline():
    traces = subject_of(NOISE).traces
    whole = traces.whole + torch.from_numpy(0.1 * overlapping((300,), 8, seed=1))
    large, small = (criteria(traces._replace(whole=whole * unit))[0] for unit in (1e3, 1e-3))
    assert (large.value, large.baseline) == pytest.approx((small.value, small.baseline))


def test_the_grouping_finds_the_state_that_the_others_only_hide():
    # All three parts stay low together, or else scatter at random over the other seven states.
    rng = np.random.default_rng(0)
    states = np.where(np.arange(2000) // 100 % 2, rng.integers(1, 8, 2000), 0)
    findings = analyse(subject_of([states >> bit & 1 for bit in range(3)]), quietly)
    assert findings.macro.states[0] == "↓↓↓"
    assert findings.macro.groups == [0, 1, 1, 1, 1, 1, 1, 1]
    assert verdict(next(row for row in findings.measures if row.name == "emergence")) == "above"


def test_the_ordinal_network_tells_chaos_from_its_surrogates_and_skips_gaps():
    chaos = [0.3]
    for _ in range(599):
        chaos.append(4 * chaos[-1] * (1 - chaos[-1]))
    network, rows = ordinal_shapes(subject_of([chaos]).traces)
    assert rows[0].value == pytest.approx(ordinal_partition(chaos).information.ei.item())
    falling = network.patterns.index([2, 1, 0])  # The logistic map never falls twice running.
    assert sum(network.shares[falling]) == 0 < sum(network.baseline[falling])
    sawtooth = subject_of([np.arange(600) % 100], torch.arange(600) // 100)
    assert np.max(ordinal_shapes(sawtooth.traces)[0].shares) == 1


def test_the_squeezer_finds_one_driver_behind_three_noisy_copies():
    noise = np.random.default_rng(0).normal(size=(3, 500))
    subject = subject_of(simulate_var([[0.95]], 500, seed=1) + noise)
    findings = analyse(subject, quietly)
    findings.nis = squeeze(subject.traces, quietly)
    assert findings.nis.best == 1
    assert findings.nis.dimensions[0].error < findings.nis.dimensions[0].baseline_error - 0.1
    assert "the best macro dimension is 1" in "".join(summary(findings))
    assert "EI per dimension, nats" in render("series", [(subject, findings)], quietly)


AWKWARD = {
    "one sample": (NOISE[:, :1], None),
    "just enough": (NOISE[:, :32], None),
    "constants": (np.ones((3, 50)), None),
    "one series": (NOISE[:1], None),
    "duplicates": (NOISE[[0, 0, 0, 0]], None),
    "opposites": ([NOISE[0], -NOISE[0]], None),
    "ramps": (np.arange(150).reshape(3, 50), None),
    "a spike": (np.eye(2, 50), None),
    "all gaps": (NOISE, torch.arange(300) // 2),
}


@pytest.mark.parametrize(("series", "segments"), AWKWARD.values(), ids=AWKWARD)
def test_awkward_series_give_a_page_on_which_every_null_has_its_reason(series, segments):
    subject = subject_of(series, segments)
    findings = analyse(subject, quietly)
    rows = msgspec.to_builtins([*findings.measures, *findings.layers, *findings.atoms])
    assert bool(rows) != bool(findings.reason)
    assert all(row["note"] if row["value"] is None else np.isfinite(row["value"]) for row in rows)
    page = render("series", [(subject, findings)], quietly)
    assert ">nan<" not in page
    assert "nan" not in " ".join(summary(findings)).split()
