"""Everything that is measured on one cycle's windows, with no memory of earlier cycles."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from monitor.limits import check_frame
from monitor.measures.attention.heads import HeadMeasures, binding, head_measures
from monitor.measures.attention.integration import Method, window_phi
from monitor.measures.attention.maps import check_weights
from monitor.measures.tensors import as_tensor
from monitor.records import Block, Detail, Frame

_PER_HEAD = ("phi", "nats", *HeadMeasures._fields)


class Measurement(NamedTuple):
    fields: dict[str, Any]
    """The fields of a `Reading` that do not depend on the past."""
    detail: Detail


class _Sample(NamedTuple):
    phi: float
    cross_modal: float | None
    per_head: NDArray[np.float64]
    """[measures, heads], in the order of `_PER_HEAD`."""
    per_layer: NDArray[np.float64]
    side: NDArray[np.bool_] | None
    binding: NDArray[np.float32] | None


def check(frame: Frame) -> None:
    """Refuse a frame that is not attention, before its rows can spoil a window."""
    widest = max(block.rows.shape[2] if block.whole else frame.window for block in frame.blocks)
    check_frame(sum(frame.heads), widest, len(frame.blocks))
    for block in frame.blocks:
        check_weights(as_tensor(block.rows))


def measure(frame: Frame, method: Method, device: torch.device) -> Measurement:
    """Measure a frame of whole blocks. Values are means over its sequences."""
    samples = [_sample(block, frame.heads, method, device) for block in frame.blocks]
    values = [sample.phi for sample in samples]
    crossed = [sample.cross_modal for sample in samples if sample.cross_modal is not None]
    per_head = np.mean([sample.per_head for sample in samples], axis=0)
    fields = dict(zip(_PER_HEAD, per_head.mean(1).tolist(), strict=True)) | {
        "tokens": frame.blocks[0].size,
        "phi": sum(values) / len(values),
        "spread": float(np.std(values, ddof=1)) if len(values) > 1 else None,
        "cross_modal": sum(crossed) / len(crossed) if crossed else None,
    }
    detail = Detail(
        layers=frame.layers,
        heads=frame.heads,
        per_head=dict(zip(_PER_HEAD[:-1], per_head[:-1].astype(np.float32), strict=True)),
        per_layer=np.mean([sample.per_layer for sample in samples], axis=0, dtype=np.float32),
        start=frame.blocks[0].start,
        side=samples[0].side,
        binding=samples[0].binding,
        tokens=frame.blocks[0].tokens,
    )
    return Measurement(fields, detail)


@torch.inference_mode()
def _sample(block: Block, heads: tuple[int, ...], method: Method, device: torch.device) -> _Sample:
    window, sink = as_tensor(block.rows).to(device), as_tensor(block.sink).to(device)
    phi = window_phi(window, heads, method)
    per_head = torch.stack([phi.per_head, phi.head_nats, *head_measures(window, sink)])
    groups = _group_side(block)
    return _Sample(
        phi=float(phi.value),
        cross_modal=None
        if groups is None
        else float(window_phi(window, heads, method, side=groups).value),
        per_head=per_head.cpu().numpy(),
        per_layer=phi.per_layer.cpu().numpy(),
        side=None if phi.cut is None else phi.cut.numpy(),
        binding=None if phi.cut is None else binding(window, phi.cut).cpu().numpy(),
    )


def _group_side(block: Block) -> torch.Tensor | None:
    """The first token's group against the rest, if the window holds more than one group."""
    if not block.groups or len(set(block.groups)) < 2:
        return None
    return torch.tensor([group == block.groups[0] for group in block.groups])
