"""Finds a model's dense layers, and copies their weights, without running any of the model."""

import weakref
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from monitor.errors import InputError
from monitor.measures.layers.feedforward import ACTIVATIONS

# The blocks of a wide layer are drawn from this many of its outputs, so a copy stays small.
_COPIED_OUTPUTS = 64
# The branch of a gated MLP that its activation leaves alone, as transformers names it.
_UNGATED = frozenset({"up_proj", "wi_1", "w3"})
_ACTIVATION_NAMES = {name.replace("_", ""): name for name in ACTIVATIONS if name != "linear"}


class Weights(NamedTuple):
    weight: Tensor
    """[outputs, inputs]"""
    bias: Tensor | None


class DenseLayer:
    """An `nn.Linear`, or the `Conv1D` of GPT-2, which is one with its weight transposed."""

    def __init__(self, name: str, module: nn.Module, activation: str) -> None:
        self.name = name
        self.activation = activation
        self._module = weakref.ref(module)
        self._rows: dict[tuple[int, torch.device], Tensor] = {}

    def copy(self) -> Weights | str:
        """Some of the outputs' weights, always the same, on their own device; or why not."""
        module = self._module()
        if module is None:
            return "the layer no longer exists"
        # Reading `module.weight` would run its parametrisation, and spectral norm's has state.
        own = dict(module.named_parameters(recurse=False))
        weight, bias = own.get("weight"), own.get("bias")
        # Indexing a sharded subclass would start a collective that the other ranks never join.
        if type(weight) is not nn.Parameter or weight.ndim != 2 or weight.is_meta:
            return "its weight is sharded, quantised, parametrised or not loaded"
        if weight.element_size() < 2 or not weight.numel():
            return "its weight is quantised or empty"
        matrix = weight.detach() if isinstance(module, nn.Linear) else weight.detach().T
        key = len(matrix), matrix.device
        if key not in self._rows:
            chosen = np.random.default_rng(0).permutation(len(matrix))[:_COPIED_OUTPUTS]
            self._rows[key] = torch.from_numpy(np.sort(chosen)).to(matrix.device)
        rows = self._rows[key]
        return Weights(matrix[rows], None if bias is None else bias.detach()[rows])


def dense_layers(
    model: nn.Module, patterns: Sequence[str] = (), activations: Mapping[str, str] | None = None
) -> list[DenseLayer]:
    """The layers whose names match any of the shell-style `patterns`, or all of them.

    `activations` maps such patterns to an activation, for layers that call theirs as a function.
    """
    following: dict[nn.Module, str] = {}
    for parent in model.modules():
        following |= _activations_within(parent)
    modules = {name or "model": m for name, m in model.named_modules() if _is_dense(m)}
    if not modules:
        raise InputError(f"{type(model).__name__} has no Linear or Conv1D layer to probe")
    for pattern, activation in (activations or {}).items():
        following |= {modules[name]: activation for name in _matching(pattern, list(modules))}
    chosen = {name for pattern in patterns or ["*"] for name in _matching(pattern, list(modules))}
    return [
        DenseLayer(name, module, following.get(module, "linear"))
        for name, module in modules.items()
        if name in chosen
    ]


def _matching(pattern: str, names: list[str]) -> list[str]:
    if matches := [name for name in names if fnmatchcase(name, pattern)]:
        return matches
    raise InputError(f"no dense layer matches {pattern!r}; they run from {names[0]} to {names[-1]}")


def _is_dense(module: nn.Module | None) -> bool:
    return isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"


def _activations_within(parent: nn.Module) -> dict[nn.Module, str]:
    """The activation after each dense child, as the order and the names of the children tell it."""
    # Unlike `children()`, this keeps every use of a module that a Sequential repeats.
    children = [
        (n, m) for n, m in parent.named_modules(remove_duplicate=False) if n and "." not in n
    ]
    children = [(name, child) for name, child in children if not isinstance(child, nn.Dropout)]
    kinds = [_activation_name(child) for _, child in children]
    found = [kind for kind in [*kinds, _activation_name(vars(parent).get("activation"))] if kind]
    if isinstance(parent, nn.Sequential | nn.ModuleList) or len(found) > 1:
        pairs = zip(children, kinds[1:], strict=False)
        return {child: kind for (_, child), kind in pairs if kind and _is_dense(child)}
    # A block with one activation applies it after each of its layers but the last.
    dense = [child for name, child in children if _is_dense(child) and name not in _UNGATED]
    return dict.fromkeys(dense[:-1] or dense, found[0]) if found else {}


def _activation_name(activation: object) -> str | None:
    """`gelu` for `nn.GELU()`, `F.gelu` and transformers' `NewGELUActivation()` alike."""
    name = getattr(activation, "__name__", type(activation).__name__)
    name = name.lower().replace("_", "").removesuffix("activation")
    return "gelu" if name.endswith(("gelu", "gelutanh")) else _ACTIVATION_NAMES.get(name)
