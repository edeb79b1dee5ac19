"""The Neural Information Squeezer on a noisily observed oscillator (Zhang and Liu 2022)."""

import numpy as np

from monitor.measures.emergence.squeezer import neural_information_squeezer
from scripts.reproduction import systems

SEEDS = range(5)


def run(figure):
    runs = [neural_information_squeezer(*systems.spring(5000, seed), seed=seed) for seed in SEEDS]
    by_dimension = list(zip(*(squeeze.scales for squeeze in runs), strict=True))
    left, right = figure.subplots(1, 2, sharex=True)
    yield "| q | Variance unexplained | EI per dimension, nats | Formula holds | Chosen |"
    yield "|---|---|---|---|---|"
    for scales in by_dimension:
        q = scales[0].dimension
        errors = np.array([scale.error for scale in scales])
        ei = np.array([scale.ei_per_dimension for scale in scales])
        holds = np.array([scale.reason is None for scale in scales])
        x = q + np.linspace(-0.1, 0.1, len(scales))
        left.plot(x, errors, "o", color="C0")
        right.plot(x[holds], ei[holds], "o", color="C0")
        right.plot(x[~holds], ei[~holds], "o", color="C0", markerfacecolor="none")
        yield (
            f"| {q} | {errors.mean():.3f} | {ei.mean():.2f} ± {ei.std(ddof=1):.2f} | "
            f"{holds.sum()} of {len(runs)} | {sum(r.best == q for r in runs)} of {len(runs)} |"
        )
    left.set(xlabel="macro dimensions q", ylabel="held-out variance unexplained", ylim=(0, None))
    right.set(xlabel="macro dimensions q", ylabel="EI per dimension, nats", xticks=[1, 2, 3, 4])
    right.legend(right.lines[:2], ["the formula holds", "it does not"])
