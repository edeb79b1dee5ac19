import numpy as np

from tests.consumer.diagnoses.streams import events, training


def spoilt(value):
    def spoil(step, maps):
        maps[6 if step else 12 :, -1, 0] = value
        return maps

    return events(training(4, spoil), "invalid_frame")


def test_nan_is_put_down_to_the_first_layer_and_head_that_hold_it():
    (event,) = spoilt(np.nan)
    assert (event.layer, event.step, event.severity) == (1, 1001, "error")
    assert [(head.layer, head.head) for head in event.heads] == [(1, 2), (1, 3)]
    assert "NaN, first in L1.H2" in event.message


def test_other_invalid_frames_name_no_place():
    (event,) = spoilt(-1)
    assert (event.layer, event.heads) == (None, ())
    assert "negative" in event.message
