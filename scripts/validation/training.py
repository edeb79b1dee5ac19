"""The demo model as it learns, and as it diverges."""

import numpy as np
import torch
from matplotlib.figure import Figure

import monitor
from monitor.config import Levels
from monitor.consumer.diagnoses.collapse import WHOLE_MODEL, Entropies
from monitor.demo.model import TOKENS, CopyModel
from monitor.demo.training import phrases, train
from monitor.measures.attention.heads import head_measures
from scripts.validation.output import save, table

STEPS, SEEDS = 600, range(5)


@torch.no_grad()
def attention(model, ids):
    """[B, heads, L, L] of the demo model."""
    x, maps = model.embed(ids), []
    future = torch.ones(TOKENS, TOKENS, dtype=torch.bool).triu(1)
    for layer in model.layers:
        q, k, _ = layer.project(x)
        maps.append((q @ k.mT / q.shape[-1] ** 0.5).masked_fill(future, -torch.inf).softmax(-1))
        x = layer(x)
    return torch.cat(maps, dim=1)


def induction(maps, period):
    """The best head's weight on the tokens that followed earlier copies of the current one."""
    back = torch.arange(TOKENS)[:, None] - torch.arange(TOKENS) + 1
    target = (back > 1) & (back % period == 0)
    return float((maps * target).sum(2)[:, period:].mean(1).max())


def history(seed, learning_rate=3e-3, steps=STEPS):
    """[steps, 4]: Φ, loss, induction score and entropy share, on a fresh sequence each step."""
    model, generator, rows = CopyModel(seed=seed), torch.Generator().manual_seed(1000 + seed), []
    for _, loss in train(model, steps, seed=seed, learning_rate=learning_rate):
        ids, periods = phrases(1, generator)
        maps = attention(model, ids[:, :-1])[0]
        entropy = 1 - head_measures(maps, maps[:, :, 0]).determinism.mean()
        rows.append((monitor.phi(maps).value, loss, induction(maps, int(periods)), entropy))
    return np.array(rows, dtype=float)


def smooth(values):
    return np.convolve(values, np.ones(20) / 20, "valid")


def first(condition):
    return int(condition.argmax()) + 10 if condition.any() else "never"


def alarms(run):
    """The steps at which the model as a whole is in collapse."""
    watch, shares = Entropies(), run[:, 3:].astype(np.float32)
    return [step for step, share in enumerate(shares) if watch.add(share, *WHOLE_MODEL)[0]]


def collapse(healthy):
    for rate in 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0:
        runs = healthy if rate == 3e-3 else [history(seed, rate, 300) for seed in SEEDS]
        found = [alarms(run) for run in runs]
        steps = ", ".join(str(steps[0]) for steps in found if steps) or "none"
        loss, entropy = np.mean([run[-20:, [1, 3]].mean(0) for run in runs], axis=0)
        yield (
            f"{rate:g}",
            len(runs[0]),
            f"{loss:.2f}",
            f"{entropy:.2f}",
            f"{sum(map(bool, found))} of 5",
            steps,
        )


def run():
    runs = [history(seed) for seed in SEEDS]
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for index, (axes, title) in enumerate(
        zip(figure.subplots(1, 3), ("Φ", "loss", "induction score"), strict=True)
    ):
        for seed, found in enumerate(runs):
            axes.plot(np.arange(10, STEPS - 9), smooth(found[:, index]), label=f"seed {seed}")
        axes.set(title=title, xlabel="step")
    for threshold in Levels().thresholds:
        figure.axes[0].axhline(threshold, color="grey", linewidth=0.5)
    axes.legend(frameon=False)
    save(figure, "training")
    rows = []
    for seed, found in enumerate(runs):
        phi, loss, score = (smooth(found[:, index]) for index in range(3))
        firsts = first(phi > 0.7), first(score > 0.5), first(loss < 2.5)
        rows.append(
            (seed, f"{found[0, 0]:.2f} → {phi[-1]:.2f}", *firsts, np.corrcoef(phi, score)[0, 1])
        )
    header = [
        "Seed",
        "Φ",
        "Step of Φ > 0.7",
        "Of induction > 0.5",
        "Of loss < 2.5",
        "r, Φ and induction",
    ]
    table("Learning", header, rows)
    header = [
        "Learning rate",
        "Steps",
        "Final loss",
        "Final entropy share",
        "Runs alarmed",
        "At step",
    ]
    table("Collapse alarms", header, collapse(runs))
