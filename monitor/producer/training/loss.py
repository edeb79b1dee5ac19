"""Finds a call's loss: in the model's output or, failing that, where the backward pass began."""

import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from monitor.producer.callstack import frames, variables

_IGNORED_LABEL = -100


def is_number(value: Any) -> bool:
    return isinstance(value, Tensor) and value.numel() == 1 and value.is_floating_point()


def in_output(output: Any, arguments: Mapping[str, Any]) -> Tensor | None:
    """The item called `loss`, or the only scalar of an output that has no names."""
    if isinstance(output, dict):
        found = [output.get("loss")]
    else:
        found = [one for one in _items(output) if isinstance(one, Tensor) and not one.ndim]
    if len(found) != 1 or not is_number(found[0]):
        return None
    loss: Tensor = found[0].detach()  # type: ignore[union-attr]
    # transformers divides by the tokens of all the micro-batches that make one step.
    total, labels = arguments.get("num_items_in_batch"), arguments.get("labels")
    if total is None or not isinstance(labels, Tensor):
        return loss
    predicted = arguments.get("shift_labels", labels[..., 1:])
    own = (predicted != _IGNORED_LABEL).sum().to(loss.device, non_blocking=True)
    total = total.to(loss.device, non_blocking=True) if isinstance(total, Tensor) else total
    return loss.mul(total).div(own)


def on_backward(
    output: Any, found: Callable[[Tensor, bool], None], guard: Callable[..., None]
) -> None:
    """When a backward pass reaches `output`, call `found` with the loss that it began from.

    Its second argument says that Lightning has divided the loss for gradient accumulation.
    """
    thread = threading.get_ident()  # On a GPU the hook runs on another.

    def hook(_: Tensor) -> None:
        if frame := sys._current_frames().get(thread):
            guard(_report, frame, found)

    graphs = (one for one in _items(output) if isinstance(one, Tensor) and one.grad_fn)
    if (tensor := next(graphs, None)) is not None:
        tensor.register_hook(hook)


def _report(innermost: Any, found: Callable[[Tensor, bool], None]) -> None:
    """The outermost variable called `loss` is the program's own, before any scaling by a library.

    Without one, the tensor on which `backward` was called serves, unless it may have been scaled.
    """
    loss, divided = None, False
    for frame in frames(innermost):
        name = frame.f_code.co_qualname
        for key, value in variables(
            frame, ["self" if name == "Tensor.backward" else "loss"]
        ).items():
            node = value.grad_fn if is_number(value) else None
            if node and (key == "loss" or not node.name().startswith(("Mul", "Div"))):
                loss, divided = value, name.endswith("_make_backward_fn.<locals>.backward_fn")
    if loss is not None:
        found(loss.detach(), divided)


def _items(output: Any) -> list[Any]:
    if isinstance(output, dict):
        return list(output.values())
    return list(output) if isinstance(output, tuple | list) else [output]
