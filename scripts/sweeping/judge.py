"""Runs one type in every mode, watched and not, and gives its verdict."""

import warnings
from typing import Any

import torch
from transformers import PreTrainedModel

from scripts.sweeping.comparison import compare
from scripts.sweeping.inputs import Inputs
from scripts.sweeping.modes import MODES, Mode, NotJudgedError
from scripts.sweeping.oracle import true_maps
from scripts.sweeping.specimens import NotBuiltError, Specimen, build, describe, tensors
from scripts.sweeping.verdicts import Finding, Result, Verdict
from scripts.sweeping.watching import watch
from scripts.sweeping.windows import Truth


def judge(model_type: str) -> Result:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            specimen = specimen_of(model_type)
        except NotBuiltError as error:
            return Result(model_type, Verdict.NOT_BUILT, str(error))
        runs = {}
        for mode in MODES:
            if (inputs := mode.inputs(specimen)) is not None:
                runs |= _judge_mode(specimen, mode, inputs)
    shapes = (f"{name}{list(each.shape)}" for name, each in specimen.inputs.items())
    return Result.of(model_type, f"{type(specimen.model).__name__}({', '.join(shapes)})", runs)


def specimen_of(model_type: str) -> Specimen:
    """With a batch of one where the model's attention mixes or splits the rows of a larger."""
    specimen = build(model_type)
    try:
        maps, _ = true_maps(specimen.eager, specimen.inputs)
    except Exception as error:
        raise NotBuiltError(f"under eager attention, {describe(error)}") from error
    # A tower that is given several tiles for each row has a batch of its own for `sequence`.
    tiled = any(each.ndim == 5 for each in specimen.inputs.values())
    if tiled or any(found.shape[0] % specimen.batch for found in maps):
        return build(model_type, batches=(1,))
    return specimen


def _judge_mode(specimen: Specimen, mode: Mode, inputs: Inputs) -> dict[str, Finding]:
    findings = {}
    eager: tuple[Any, Truth] | None = None
    for model in dict.fromkeys([specimen.eager, specimen.model]):
        name = f"{mode.name}, {'eager' if model is specimen.eager else 'default'}"
        try:
            output = mode.run(model, inputs)
            # Some kernels drop a term, such as a soft cap, and then their own maps are the truth.
            if eager and _agree(output, eager[0]):
                truth = eager[1]
            else:
                truth = mode.truth(model, inputs, output, specimen.batch)
            _check_usable(truth)
        except NotJudgedError as error:
            findings[name] = Finding(Verdict.NOT_JUDGED, str(error))
            continue
        except Exception as error:
            findings[name] = Finding(Verdict.NOT_JUDGED, f"unwatched, {describe(error)}")
            continue
        eager = output, truth
        findings[name] = _judge_run(model, mode, inputs, output, truth)
    return findings


def _judge_run(
    model: PreTrainedModel, mode: Mode, inputs: Inputs, output: Any, truth: Truth
) -> Finding:
    seen = watch(model, lambda: mode.run(model, inputs), truth.row)
    if isinstance(seen.output, Exception):
        return Finding(Verdict.HOST_CHANGED, f"watched, it raised {describe(seen.output)}")
    if not _identical(seen.output, output):
        if _identical(mode.run(model, inputs), output):
            return Finding(Verdict.HOST_CHANGED, "its outputs differ")
        return Finding(Verdict.NOT_JUDGED, "no two of its runs are alike")
    return compare(seen.frames, seen.events, truth)


def _check_usable(truth: Truth) -> None:
    for found in truth.maps:
        if found.weights is not None and found.weights.isnan().float().mean() > 0.5:
            raise NotJudgedError(f"{found.path} gives NaN")


def _identical(ours: Any, theirs: Any) -> bool:
    first, second = list(tensors(ours)), list(tensors(theirs))
    return len(first) == len(second) and all(
        a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())
        for a, b in zip(first, second, strict=True)
    )


def _agree(ours: Any, theirs: Any) -> bool:
    return all(
        a.shape == b.shape and torch.allclose(a.float(), b.float(), atol=1e-4, equal_nan=True)
        for a, b in zip(tensors(ours), tensors(theirs), strict=False)
    )
