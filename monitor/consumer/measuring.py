"""Everything that is measured on one cycle's windows, with no memory of earlier cycles."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from monitor.limits import check_frame
from monitor.measures.attention.heads import binding, head_measures
from monitor.measures.attention.integration import Method, window_phi
from monitor.measures.attention.maps import check_weights
from monitor.measures.attention.mip import linfoot, mip_at_edge, token_model
from monitor.measures.tensors import as_tensor
from monitor.records import Block, Detail, Frame
from monitor.signals import EDGE_TOKENS, SIGNALS, Signal


class Measurement(NamedTuple):
    fields: dict[str, Any]
    """The fields of a `Reading` that do not depend on the past."""
    detail: Detail


class _Sample(NamedTuple):
    """The measures of one sequence."""

    pooled: dict[str, float]
    """Φ of all heads together, at each cut that the window has."""
    per_head: dict[str, NDArray[Any]]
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
    """Measure a frame of whole blocks, and sum up its sequences as each signal asks."""
    samples = [_sample(block, frame.heads, method, device) for block in frame.blocks]
    phis = [sample.pooled["phi"] for sample in samples]
    fields: dict[str, Any] = {
        "tokens": frame.blocks[0].size,
        "spread": float(np.std(phis, ddof=1)) if len(phis) > 1 else None,
    }
    for name in {name for sample in samples for name in sample.pooled}:
        values = [sample.pooled[name] for sample in samples if name in sample.pooled]
        fields[name] = sum(values) / len(values)
    per_head = {}
    for name, signal in SIGNALS.items():
        if found := [sample.per_head[name] for sample in samples if name in sample.per_head]:
            heads = _combine(signal, np.array(found))
            per_head[name] = heads.astype(np.float32)
            if signal.summary in ("mean", "max"):
                fields[name] = float(_combine(signal, heads))
    detail = Detail(
        layers=frame.layers,
        heads=frame.heads,
        per_head=per_head,
        per_layer=np.mean([sample.per_layer for sample in samples], axis=0, dtype=np.float32),
        start=frame.blocks[0].start,
        side=samples[0].side,
        binding=samples[0].binding,
        tokens=frame.blocks[0].tokens,
    )
    return Measurement(fields, detail)


def _combine(signal: Signal, values: NDArray[Any]) -> Any:
    """Along the first axis. The largest value passes over those that are not known."""
    return np.fmax.reduce(values) if signal.summary == "max" else values.mean(0)


@torch.inference_mode()
def _sample(block: Block, heads: tuple[int, ...], method: Method, device: torch.device) -> _Sample:
    window, sink = as_tensor(block.rows).to(device), as_tensor(block.sink).to(device)
    model = token_model(window)
    phi = window_phi(window, heads, method, model=model)
    pooled = {"phi": float(phi.value)}
    per_head = {"phi": phi.per_head, "nats": phi.head_nats, **head_measures(window, sink)._asdict()}
    if block.size > EDGE_TOKENS:
        edge = mip_at_edge(window, EDGE_TOKENS, model)
        pooled["edge_phi"], per_head["edge_phi"] = float(linfoot(edge.mean())), linfoot(edge)
    if (side := _group_side(block)) is not None:
        crossed = window_phi(window, heads, method, side=side, model=model)
        pooled["cross_modal"] = float(crossed.value)
    arrays = torch.stack(list(per_head.values())).cpu().numpy()
    return _Sample(
        pooled=pooled,
        per_head=_from_source(block) | dict(zip(per_head, arrays, strict=True)),
        per_layer=phi.per_layer.cpu().numpy(),
        side=None if phi.cut is None else phi.cut.numpy(),
        binding=None if phi.cut is None else binding(window, phi.cut).cpu().numpy(),
    )


def _from_source(block: Block) -> dict[str, NDArray[Any]]:
    """The signals that only the source can know, with NaN for any value that is not finite."""
    known = {name: np.isfinite(values) for name, values in block.signals.items()}
    return {
        name: np.where(known[name], values, np.nan)
        for name, values in block.signals.items()
        if name in SIGNALS and SIGNALS[name].from_source and known[name].any()
    }


def _group_side(block: Block) -> torch.Tensor | None:
    """The first token's group against the rest, if the window holds more than one group."""
    if not block.groups or len(set(block.groups)) < 2:
        return None
    return torch.tensor([group == block.groups[0] for group in block.groups])
