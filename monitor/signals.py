"""The table of per-head signals. Measuring, screens, exports and outputs all follow from it.

`Detail.per_head` holds a [heads] array under each name. A signal may be missing there: an older
recording or node does not have it, or the source cannot give it.
"""

from typing import Literal, NamedTuple

EDGE_TOKENS = 8
"""How many of the newest tokens `edge_phi` cuts from the rest of the window."""
NEAR_KEYS = 16
"""How many keys are near a query: itself and those just before it."""


class Signal(NamedTuple):
    """One number that each attention head has in each cycle."""

    name: str
    """The key in `Detail.per_head`, and the field of `Reading` if it has a `summary`."""
    label: str
    """What a screen calls it."""
    unit: str
    range: tuple[float | None, float | None]
    """The least and the greatest possible value; None where there is no fixed bound."""
    description: str
    summary: Literal["mean", "max", "pooled"] | None = "mean"
    """How a reading sums up the heads. `pooled` is Φ of their mean information in nats."""
    from_source: bool = False
    """It cannot be worked out from the maps, so it comes in `Block.signals`, or not at all."""


_TABLE = (
    Signal(
        name="phi",
        label="Φ",
        unit="",
        range=(0, 1),
        description="Information lost across the window's weakest balanced cut, as a correlation",
        summary="pooled",
    ),
    Signal(
        name="distance",
        label="distance from normal",
        unit="σ",
        range=(0, None),
        description="How far the head's signals have lately been from the stream's normal",
        summary=None,
    ),
    Signal(
        name="edge_phi",
        label="edge Φ",
        unit="",
        range=(0, 1),
        description=f"Φ at the cut between the newest {EDGE_TOKENS} tokens and the rest",
        summary="pooled",
    ),
    Signal(
        name="max_logit",
        label="max logit",
        unit="",
        range=(None, None),
        description="The largest log-sum-exp of a row of attention scores in the model's call",
        summary="max",
        from_source=True,
    ),
    Signal(
        name="ei",
        label="EI",
        unit="bits",
        range=(0, None),
        description="Effective information of the head as a Markov chain on the window",
    ),
    Signal(
        name="determinism",
        label="determinism",
        unit="",
        range=(0, 1),
        description="How sharp the rows are: 1 if each query reads a single key",
    ),
    Signal(
        name="degeneracy",
        label="degeneracy",
        unit="",
        range=(0, 1),
        description="How alike the rows are: 1 if all queries read the same single key",
    ),
    Signal(
        name="entropy",
        label="entropy",
        unit="bits",
        range=(0, None),
        description="The mean entropy of a row, renormalised within the window",
    ),
    Signal(
        name="sink_share",
        label="sink share",
        unit="",
        range=(0, 1),
        description="The mean weight on the sequence's first token",
    ),
    Signal(
        name="window_mass",
        label="window mass",
        unit="",
        range=(0, 1),
        description="The mean weight that stays inside the window",
    ),
    Signal(
        name="near_mass",
        label="near mass",
        unit="",
        range=(0, 1),
        description=f"The weight that the cycle's new rows give their nearest {NEAR_KEYS} keys",
        summary=None,
    ),
    Signal(
        name="near_entropy",
        label="near entropy",
        unit="bits",
        range=(0, 4),
        description="The entropy of the new rows, renormalised over those nearest keys",
        summary=None,
    ),
    Signal(
        name="score_spread",
        label="score spread",
        unit="",
        range=(0, None),
        description="The standard deviation of the new rows' scores over those nearest keys",
        summary=None,
    ),
    Signal(
        name="previous_share",
        label="previous share",
        unit="",
        range=(0, 1),
        description="The previous token's share of the weight on those nearest keys",
        summary=None,
    ),
    Signal(
        name="nats",
        label="nats",
        unit="nats",
        range=(0, None),
        description="Information lost across the weakest cut, before it is turned into Φ",
    ),
)

SIGNALS: dict[str, Signal] = {signal.name: signal for signal in _TABLE}
"""Every per-head signal by name, in the order in which screens offer them."""
SUMMARISED = tuple(signal.name for signal in _TABLE if signal.summary)
"""The signals that a `Reading` has a field for."""
