import numpy as np
import pytest

from monitor.consumer.diagnoses.growth import GrowthWatch
from tests.consumer.diagnoses.streams import training


def growth(steps, factor, heads, start=8.0):
    """The events of a run in which some heads' max logit is multiplied by `factor(step)`."""

    def max_logit(step):
        values = start * np.random.default_rng(step).uniform(0.9, 1.1, 12)
        values[heads] *= factor(step)
        return values

    watch = GrowthWatch()
    found = (watch.add(frame, max_logit(frame.cycle).astype("f4")) for frame in training(steps))
    return list(filter(None, found))


def runaway(step):
    return 1.04 ** max(0, step - 40)


def test_a_runaway_head_is_named_once():
    (event,) = growth(160, runaway, 9)
    assert [(head.layer, head.head, head.signal) for head in event.heads] == [(2, 1, "max_logit")]
    assert (event.layer, event.severity) == (2, "warning")
    assert event.heads[0].change > 20
    assert event.cycle < 90


def test_growth_in_several_layers_names_none():
    (event,) = growth(160, runaway, slice(None))
    assert event.layer is None


def test_slow_growth_is_found_once_it_has_gone_far():
    (event,) = growth(500, lambda step: 1.006**step, 0, start=20)
    assert event.layer == 0


@pytest.mark.parametrize(
    ("factor", "start"),
    [(lambda step: 1, 1e5), (lambda step: 1 + 9 * (step > 63), 8), (lambda step: np.nan, 8)],
    ids=["large and steady", "one jump", "unknown"],
)
def test_scores_that_do_not_keep_growing_are_no_runaway(factor, start):
    assert growth(120, factor, 9, start) == []
