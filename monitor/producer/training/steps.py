"""Counts a program's optimiser steps, or reads them off its trainer."""

import weakref
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from monitor.producer.callstack import frames, variables


class StepCounter:
    """The step is the number of updates that came before, as trainers count it."""

    def __init__(self) -> None:
        self.cycles = 0
        """The calls of watched models so far."""
        self._count = 0
        self._at_last_cycle = 0
        self._resumed_from: int | Tensor | None = None
        self._optimizers: weakref.WeakKeyDictionary[Optimizer, tuple[int, int]]
        self._optimizers = weakref.WeakKeyDictionary()
        """Each one's steps, and `cycles` at its last."""
        self._lead: weakref.ref[Optimizer] | None = None
        self._trainer: weakref.ref[Any] | None = None

    @property
    def trainer(self) -> Any:
        return self._trainer and self._trainer()

    @property
    def trains(self) -> bool:
        return self._resumed_from is not None or self.trainer is not None

    @property
    def step(self) -> int | Tensor | None:
        if (step := _global_step(self.trainer)) is not None:
            return step
        return None if self._resumed_from is None else self._resumed_from + self._count

    @property
    def learning_rate(self) -> Any:
        """That of the first group of the optimiser that steps first."""
        lead = self._lead and self._lead()
        return lead.param_groups[0].get("lr") if lead else None

    def cycle_ended(self) -> None:
        self.cycles += 1
        self._at_last_cycle = self._count

    def stepped(self, optimizer: Optimizer) -> bool:
        """Whether this begins a new step. Other optimisers of the same iteration do not."""
        if optimizer not in self._optimizers:
            self.search(optimizers=False)
            self._adopt(optimizer, just_stepped=True)
        steps, cycles = self._optimizers.get(optimizer, (self._at_last_cycle, 0))
        self._optimizers[optimizer] = (steps := steps + (cycles != self.cycles)), self.cycles
        if steps <= self._count:
            return False
        self._count, self._lead = steps, weakref.ref(optimizer)
        return True

    def search(self, *, optimizers: bool) -> None:
        """Look through the calling functions, since no hook tells of either before a first step."""
        for frame in frames():
            trains = frame.f_code.co_qualname in ("Trainer.fit", "Trainer.train")
            if trains and _global_step(trainer := variables(frame, ["self"])["self"]) is not None:
                self._trainer = weakref.ref(trainer)
            if optimizers and self._resumed_from is None:
                own = variables(frame)
                fields = getattr(own.get("self"), "__dict__", {})
                for value in (*own.values(), *fields.values()):
                    if issubclass(type(value), Optimizer):
                        self._adopt(value, just_stepped=False)

    def _adopt(self, optimizer: Optimizer, *, just_stepped: bool) -> None:
        """An optimiser that was loaded from a checkpoint knows the steps that it has taken."""
        if self._resumed_from is None:
            done: Any = next(iter(optimizer.state.values()), {})
            done = done.get("step") if isinstance(done, dict) else None
            if isinstance(done, Tensor):  # On a GPU, reading it would make the host wait.
                done = int(done) if done.is_cpu else done.detach().double()
            self._resumed_from = 0 if done is None else done - int(just_stepped)
            self._lead = weakref.ref(optimizer)


def _global_step(trainer: Any) -> int | None:
    """Lightning's trainer has it, and transformers' has it in its state."""
    owners = trainer, getattr(trainer, "state", None)
    steps = (getattr(owner, "global_step", None) for owner in owners)
    return next((step for step in steps if isinstance(step, int)), None)
