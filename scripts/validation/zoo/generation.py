"""The fault zoo in generation: what the product finds, beside simpler alarms."""

from collections import Counter, defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from monitor.config import DECODER_WINDOW as WINDOW
from monitor.records import Event, Reading, Record, Transition
from scripts import corpus
from scripts.validation.output import table
from scripts.validation.zoo import rivals
from scripts.validation.zoo.cases import DEADLINE, ONSET, Case, Passages
from scripts.validation.zoo.library import HELD_OUT, TUNING, Library
from scripts.validation.zoo.player import Player
from scripts.validation.zoo.reader import Reader

FALSE_ALARMS = 0.2 / 1000
"""A cycle: the target, which each rival is granted too."""


class Outcome(NamedTuple):
    case: Case
    events: list[Event]
    delay: int | None
    """Tokens from the onset to the first event."""
    rivals: np.ndarray


@dataclass
class Results:
    outcomes: list[Outcome] = field(default_factory=list)
    calm: list[Record] = field(default_factory=list)
    mixed: list[Record] = field(default_factory=list)
    calm_peaks: list[np.ndarray] = field(default_factory=list)


def only(kind, records):
    return [record for record in records if isinstance(record, kind)]


def trial(passages: Passages, work: int, results: Results) -> None:
    """Learn a normal from two passages of a work, and then try everything against it."""
    learned, baseline = Player(passages.reader.heads), []
    for trace in passages.calm(work, 2):
        baseline += [rivals.series(trace, learned.play([trace], WINDOW))]
    baseline, player = np.concatenate(baseline), deepcopy(learned)
    for trace in passages.calm(work, 7):
        results.calm += (records := player.play([trace], WINDOW))
        results.calm_peaks.append(rivals.peaks(rivals.series(trace, records), baseline))
    player = deepcopy(learned)
    for at_once in 1, 1, 1, 1, 1, 3:
        results.mixed += player.play(list(passages.mixed(at_once)), WINDOW)
    for _ in range(2):
        for case, records in play_cases(learned, list(passages.cases(work))):
            events = only(Event, records)
            delay = events[0].cycle - records[-1].cycle + DEADLINE if events else None
            peaks = rivals.peaks(rivals.series(case.trace, records)[-DEADLINE:], baseline)
            results.outcomes.append(Outcome(case._replace(trace=None), events, delay, peaks))


def play_cases(learned: Player, cases: list[Case]):
    """Each case's records from its onset on. What comes before `ONSET` is played only once."""
    before = deepcopy(learned)
    before.play([cases[0].trace], ONSET - WINDOW, ONSET)
    for case in cases:
        if case.onset == ONSET:
            yield case, deepcopy(before).play([case.trace], ONSET + 1)
        else:
            player = deepcopy(learned)
            if case.onset > WINDOW:
                player.play([case.trace], WINDOW, case.onset - 1)
            yield case, player.play([case.trace], case.onset)


def row(name: str, outcomes: list[Outcome], thresholds: np.ndarray) -> list[object]:
    found = [each for each in outcomes if each.events]
    right = sum(each.events[0].layer == each.case.layer for each in found)
    warned = sum(any(e.severity != "info" for e in each.events) for each in found)
    delay = f"{np.median([each.delay for each in found]):.0f}" if found else ""
    others = np.sum([each.rivals > thresholds for each in outcomes], axis=0).tolist()
    placed = right if outcomes[0].case.in_model else ""
    return [name, len(outcomes), len(found), placed, warned, delay, *others]


def detection_rows(results: Results):
    allowed = int(FALSE_ALARMS * len(only(Reading, results.calm)))
    thresholds = rivals.thresholds(results.calm_peaks, allowed)
    for in_model, total in (True, "**Faults in the model**"), (False, "**Changes of text**"):
        outcomes = [each for each in results.outcomes if each.case.in_model == in_model]
        by_name = defaultdict(list)
        for outcome in outcomes:
            by_name[outcome.case.name].append(outcome)
        yield from (row(name, group, thresholds) for name, group in by_name.items())
        yield row(total, outcomes, thresholds)


def quiet_rows(results: Results):
    for name, records in ("Steady prose", results.calm), ("Mixed traffic", results.mixed):
        cycles, events = len(only(Reading, records)), only(Event, records)
        notices = sum(event.severity == "info" for event in events)
        counts = notices, len(events) - notices, len(only(Transition, records))
        kinds = Counter(event.kind for event in events if event.severity != "info")
        rates = (f"{count} ({1000 * count / cycles:.2f})" for count in counts)
        yield name, f"{cycles:,}", *rates, ", ".join(f"{n} {kind}" for kind, n in kinds.items())


def study(name: str, library: Library, trials: int, seed: int) -> Results:
    passages, results = Passages(Reader(name), library, seed), Results()
    for index in range(trials):
        trial(passages, index % 2, results)
    header = ["Change", "Cases", "Found", "Right layer", "Warned", "Median delay", *rivals.NAMES]
    table(f"{name}: found within {DEADLINE} tokens", header, detection_rows(results))
    header = ["Traffic", "Cycles", "Notices", "Warnings", "Transitions", "The warnings"]
    table(f"{name}: when nothing is wrong (per 1,000 cycles)", header, quiet_rows(results))
    shifts = [sum(event.kind == "shift" for event in each.events) for each in results.outcomes]
    print(f"\nCases with more than one shift event: {sum(count > 1 for count in shifts)}")
    return results


def run_tuning() -> None:
    for name in corpus.GPT2, corpus.SMOLLM:
        study(name, TUNING, trials=2, seed=1)


def run_held_out() -> None:
    study(corpus.PYTHIA, HELD_OUT, trials=4, seed=2)
