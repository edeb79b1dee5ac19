"""The fault zoo in training: what the product finds, and how long before the loss shows it."""

import numpy as np

from monitor.config import Settings
from monitor.consumer.engine import Engine
from monitor.records import Event
from scripts import corpus
from scripts.validation.output import table
from scripts.validation.zoo import trainings
from scripts.validation.zoo.library import HELD_OUT
from scripts.validation.zoo.trainings import HEAD, LAYER, ONSET, RATE, Training

SEEDS = range(2, 4)
"""The constants were fixed on seeds 0 and 1, with another text."""
HEALTHY_STEPS, FAULTY_STEPS, FINE_TUNING_STEPS = 1000, 420, 300


def events_of(run: Training) -> list[Event]:
    engine = Engine(Settings(device="cpu"))
    records = (record for message in run.messages for record in engine.step(message))
    return [record for record in records if isinstance(record, Event)]


def loss_alarm(losses: list[float]) -> int | None:
    """The first step from the onset at which a mean of 5 is 3 deviations above the 80 before."""
    for step in range(ONSET, len(losses)):
        before = losses[step - 84 : step - 4]
        if np.mean(losses[step - 4 : step + 1]) > np.mean(before) + 3 * np.std(before):
            return step
    return None


def first(events: list[Event], kind: str) -> str:
    event = next((each for each in events if each.kind == kind and each.cycle >= ONSET), None)
    if event is None:
        return "none"
    head = event.heads[0]
    return f"{event.cycle}" + ("" if event.layer is None else f" (L{head.layer}.H{head.head})")


def faulty_rows(text: str):
    for fault in LAYER, HEAD, RATE:
        for seed in SEEDS:
            run = trainings.from_scratch(text, seed, FAULTY_STEPS, fault)
            events, loss = events_of(run), loss_alarm(run.losses)
            place = "" if run.layer is None else f"L{run.layer}"
            place += "" if run.head is None else f".H{run.head}"
            found = (first(events, kind) for kind in ("shift", "logit_growth", "collapse"))
            yield fault, seed, place, *found, loss or f"not by {FAULTY_STEPS}"


def healthy_row(name: str, run: Training):
    events = events_of(run)
    shifts = [str(event.cycle) for event in events if event.kind == "shift"]
    others = [f"{event.kind} at {event.cycle}" for event in events if event.kind != "shift"]
    return name, len(run.losses), ", ".join(shifts) or "none", ", ".join(others) or "none"


def healthy_rows(text: str):
    for seed in SEEDS:
        run = trainings.from_scratch(text, seed, HEALTHY_STEPS)
        yield healthy_row(f"From scratch, seed {seed}", run)
    run = trainings.fine_tuning(corpus.PYTHIA, text, FINE_TUNING_STEPS)
    yield healthy_row(f"Fine-tuning {corpus.PYTHIA}", run)


def run() -> None:
    text = HELD_OUT.prose[0]()
    header = ["Fault", "Seed", "In", "`shift`", "`logit_growth`", "`collapse`", "The loss shows it"]
    table(f"First steps, with a fault from step {ONSET}", header, faulty_rows(text))
    table("Healthy training", ["Run", "Steps", "Shifts at", "Diagnoses"], healthy_rows(text))
