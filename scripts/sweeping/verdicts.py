"""What can be concluded of a run, or of a type."""

from dataclasses import dataclass, field
from enum import StrEnum


class Verdict(StrEnum):
    """A type takes the last of these that any of its runs has."""

    NOT_BUILT = "not built"
    NOT_JUDGED = "not judged"
    NO_ATTENTION = "no attention"
    RIGHT = "right"
    REFUSED = "refused"
    PARTLY_SHOWN = "partly shown"
    SILENTLY_PARTIAL = "silently partial"
    WRONG = "wrong"
    RAW_EXCEPTION = "raw exception"
    HOST_CHANGED = "host changed"
    CRASHED = "crashed"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)

    @property
    def fails(self) -> bool:
        return self.rank >= Verdict.SILENTLY_PARTIAL.rank


@dataclass(frozen=True)
class Finding:
    """Of one mode, under one implementation of attention."""

    verdict: Verdict
    detail: str = ""
    events: tuple[str, ...] = ()


@dataclass(frozen=True)
class Result:
    model_type: str
    verdict: Verdict
    note: str = ""
    """The class and its inputs, or why there are none."""
    runs: dict[str, Finding] = field(default_factory=dict)

    @classmethod
    def of(cls, model_type: str, note: str, runs: dict[str, Finding]) -> "Result":
        verdicts = {finding.verdict for finding in runs.values()}
        if {Verdict.RIGHT, Verdict.REFUSED} <= verdicts:
            verdicts.add(Verdict.PARTLY_SHOWN)
        return cls(model_type, max(verdicts, key=lambda verdict: verdict.rank), note, runs)
