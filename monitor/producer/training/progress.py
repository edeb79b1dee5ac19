"""Puts `step`, `loss`, `lr` and `grad_norm` on a program's cycles."""

import time
import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from monitor.producer.callstack import frames, variables
from monitor.producer.session import Session
from monitor.producer.streams import CallSeries
from monitor.producer.training import loss
from monitor.producer.training.steps import StepCounter

_OF_TRAINING = ("loss", "lr", "grad_norm")
_NORMS = ("grad_norm", "total_norm", "gradient_norm")
_PAUSE = 0.25
"""Seconds between the numbers of cycles that are not captured, which the budget cannot refuse."""


class TrainingProgress:
    """Follows the training loop of one attachment. What the user logs takes precedence."""

    def __init__(self, session: Session) -> None:
        self._session, self._steps = session, StepCounter()
        self._guard = partial(session.guard, optional=False)
        self._searched: weakref.WeakSet[CallSeries] = weakref.WeakSet()
        self._logged_by_user: set[str] = set()
        self._trained: CallSeries | None = None
        """That of the last call that a backward pass could follow."""
        self._reporting, self._resting_until = False, 0.0
        self.close = register_optimizer_step_post_hook(self._after_step).remove

    @property
    def is_evaluating(self) -> bool:
        """Whether a program that trains is now calling its model without gradients."""
        return self._steps.trains and not torch.is_grad_enabled()

    def count_call(self) -> None:
        """A module has returned, watched or not."""
        self._steps.cycle_ended()

    def numbers(
        self, series: CallSeries, arguments: Mapping[str, Any], output: Any, *, captured: bool
    ) -> dict[str, Any]:
        """Those that are known when a watched call returns. Others are logged as they come."""
        steps, learns = self._steps, torch.is_grad_enabled()
        now = time.monotonic()
        wanted = captured or now > self._resting_until
        if learns:
            self._trained, self._reporting = series, wanted
        if not wanted:
            return {}
        self._resting_until = now + _PAUSE
        if series not in self._searched:
            self._searched.add(series)
            steps.search(optimizers=True)
        if (own := loss.in_output(output, arguments)) is None and learns and steps.trains:
            loss.on_backward(output, partial(self._found_loss, series, series.calls), self._guard)
        rate = steps.learning_rate if learns else None
        return self._unless_logged(step=steps.step, loss=own, lr=rate)

    def log(self, numbers: Mapping[str, Any]) -> None:
        """The user's numbers. A loss that is logged after an evaluation is still training's."""
        self._logged_by_user |= {name for name, value in numbers.items() if value is not None}
        trained = self._trained if torch.is_grad_enabled() else None
        moved = {name: numbers[name] for name in _OF_TRAINING if name in numbers}
        if trained and moved and trained is not self._session.latest:
            self._session.log({"step": numbers["step"], **moved}, trained)
            numbers = {name: value for name, value in numbers.items() if name not in moved}
        self._session.log(numbers)

    def _found_loss(self, series: CallSeries, call: int, value: Tensor, divided: bool) -> None:
        if divided:
            value = value * getattr(self._steps.trainer, "accumulate_grad_batches", 1)
        # Where several calls share one loss, it goes to the last.
        if series.calls == call + 1 and (numbers := self._unless_logged(loss=value)):
            self._session.log(numbers, series)

    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        if not is_dynamo_compiling():
            self._guard(self._count_step, optimizer)

    def _count_step(self, optimizer: Optimizer) -> None:
        steps = self._steps
        if not (steps.cycles and steps.stepped(optimizer) and self._reporting):
            return
        found = (one for frame in frames() for one in variables(frame, _NORMS).values())
        norm = next((one for one in found if loss.is_number(one) or type(one) is float), None)
        if numbers := self._unless_logged(lr=steps.learning_rate, grad_norm=norm):
            self._session.log(numbers, self._trained)

    def _unless_logged(self, **numbers: Any) -> dict[str, Any]:
        return {
            name: value
            for name, value in numbers.items()
            if value is not None and name not in self._logged_by_user
        }
