"""Builds a tiny model of a type, and finds inputs that it runs on."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PretrainedConfig, PreTrainedModel

from scripts.sweeping import catalogue
from scripts.sweeping.configs import parts, tiny_config
from scripts.sweeping.inputs import Inputs, guesses

BATCH = 3
_MOST_PARAMETERS = 60e6
_GAIN = 1.3
"""Sharp enough that a misplaced row or key shows."""


class NotBuiltError(Exception):
    """No tiny model of the type ran."""


@dataclass(frozen=True)
class Specimen:
    model: PreTrainedModel
    """With the type's default attention."""
    eager: PreTrainedModel
    """The same weights with eager attention. It is `model` itself if that is the default."""
    inputs: Inputs
    batch: int

    @property
    def row(self) -> int:
        """The row of the batch to watch."""
        return self.batch // 2


def build(model_type: str, batches: tuple[int, ...] = (BATCH, 1)) -> Specimen:
    failures = []
    for narrow in (True, False):
        try:
            config, kinds = tiny_config(model_type, narrow=narrow), catalogue.classes(model_type)
        except Exception as error:
            raise NotBuiltError(describe(error)) from error
        for kind in kinds:
            try:
                return _specimen(kind, config, batches)
            except Exception as error:
                failures.append(error)
    if not failures:
        raise NotBuiltError("no model takes this configuration")
    raise NotBuiltError(describe(failures[0])) from failures[0]


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"


def call(model: nn.Module, inputs: Inputs) -> Any:
    """One pass, with the same random numbers every time and no harm to `inputs`."""
    torch.manual_seed(0)
    with torch.no_grad():
        return model(**copy.deepcopy(inputs))


def tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping):
        yield from tensors(list(value.values()))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from tensors(each)


def _specimen(
    kind: type[PreTrainedModel], config: PretrainedConfig, batches: tuple[int, ...]
) -> Specimen:
    model = _instance(kind, config)
    _sharpen(model)
    inputs, batch = _find_inputs(model, batches)
    if all(part._attn_implementation in ("eager", None) for part in parts(model.config)):
        return Specimen(model, model, inputs, batch)
    eager = _instance(kind, config, attn_implementation="eager")
    eager.load_state_dict(model.state_dict())
    for part in parts(eager.config):
        part._attn_implementation = "eager"
    return Specimen(model, eager, inputs, batch)


def _instance(
    kind: type[PreTrainedModel], config: PretrainedConfig, **options: str
) -> PreTrainedModel:
    count = 0

    def weigh(module: nn.Module, name: str, parameter: Tensor) -> None:
        nonlocal count
        count += parameter.numel()
        if count > _MOST_PARAMETERS:
            raise MemoryError(f"too large, at a {type(module).__name__} {list(parameter.shape)}")

    torch.manual_seed(0)
    with nn.modules.module.register_module_parameter_registration_hook(weigh):
        return kind._from_config(copy.deepcopy(config), **options).float().eval()


@torch.no_grad()
def _sharpen(model: nn.Module) -> None:
    for module in model.modules():
        for weight in module.parameters(recurse=False):
            if not weight.is_floating_point():
                continue
            if isinstance(module, nn.Embedding):
                weight.normal_(0, 0.5)
            elif weight.ndim > 1 and weight.numel():
                inputs = weight[0].numel() if hasattr(module, "kernel_size") else weight.shape[-1]
                weight.normal_(0, _GAIN / inputs**0.5)
            elif not (weight.abs() < 1e4).all():
                weight.normal_()


@torch.no_grad()
def _find_inputs(model: PreTrainedModel, batches: tuple[int, ...]) -> tuple[Inputs, int]:
    failures = []
    for batch in batches:
        torch.manual_seed(1)
        for inputs in list(guesses(model, batch)):
            try:
                call(model, inputs)
            except Exception as error:
                failures.append(error)
            else:
                return inputs, batch
    raise failures[0] if failures else NotImplementedError("no inputs are known for its signature")
