import numpy as np
import pytest
import torch
from msgspec.structs import replace

import monitor
from monitor.consumer.measuring import measure
from monitor.records import Reading
from monitor.signals import SIGNALS
from tests.support import make_frame, random_maps

CPU = torch.device("cpu")


@pytest.mark.parametrize("method", ["mip", "nct"])
@pytest.mark.parametrize("causal", [True, False])
def test_edge_phi_is_phi_at_the_cut_before_the_newest_eight_tokens(causal, method):
    frame = make_frame(random_maps(3, 40, causal=causal))
    fields, detail = measure(frame, method, CPU)
    expected = monitor.phi(frame.blocks[0].rows.astype(float), cut=list(range(32, 40)))
    assert fields["edge_phi"] == pytest.approx(float(expected.value), abs=1e-5)
    assert detail.per_head["edge_phi"] == pytest.approx(expected.per_head.numpy(), abs=1e-5)


def test_what_cannot_be_known_is_left_out():
    fields, detail = measure(make_frame(random_maps(3, 8)), "mip", CPU)
    assert not {"edge_phi", "max_logit"} & {*fields, *detail.per_head}


def test_max_logit_is_the_largest_known_value_over_sequences_and_heads():
    frame = make_frame(random_maps(3, 8))
    blocks = tuple(
        replace(frame.blocks[0], signals={"max_logit": np.array(values, np.float32)})
        for values in ([1, np.nan, np.inf], [5, 2, np.nan])
    )
    fields, detail = measure(replace(frame, blocks=blocks), "mip", CPU)
    assert fields["max_logit"] == 5
    np.testing.assert_equal(detail.per_head["max_logit"], [5, 2, np.nan])


def test_every_signal_with_a_summary_is_a_field_of_a_reading():
    assert {name for name, each in SIGNALS.items() if each.summary} <= {*Reading.__struct_fields__}
