"""The default search against the exhaustive one, and against random cuts."""

import numpy as np
import torch
from matplotlib.figure import Figure

import monitor
from monitor.measures.attention.mip import linfoot, mip_at
from scripts import corpus
from scripts.validation.output import save, table

COUNTS = (10, 100, 1000)


def estimates(window, seed, exact):
    """Φ by the default search, by each count of random cuts and, if asked, exhaustively."""
    length = window.shape[-1]
    noise = torch.rand(max(COUNTS), length, generator=torch.Generator().manual_seed(seed))
    nats = mip_at(window, noise.argsort(1) < length // 2).mean(0)
    values = [monitor.phi(window).value, *(linfoot(nats[:count].min()) for count in COUNTS)]
    values += [monitor.phi(window, search="exact").value] if exact else []
    return [float(value) for value in values]


def windows(name, length, count):
    """The ends of passages twice as long, half of them prose and half code."""
    for text in corpus.prose(), corpus.code():
        for ids in corpus.passages(corpus.token_ids(name, text), 2 * length, count // 2):
            yield corpus.attention(name, ids)[:, -length:, -length:]


def run():
    labels = ["default", *(f"{count:,} random" for count in COUNTS)]
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    short, long = [], []
    for axes, name in zip(
        figure.subplots(1, 3), (corpus.GPT2, corpus.SMOLLM, corpus.BERT), strict=True
    ):
        values = np.array([estimates(w, i, True) for i, w in enumerate(windows(name, 16, 30))])
        exact = values[:, -1]
        for label, found in zip(labels, values.T, strict=False):
            miss = abs(found - exact)
            short.append(
                (name, label, f"{miss.mean():.4f}", miss.max(), np.corrcoef(found, exact)[0, 1])
            )
            axes.scatter(exact, found, s=12, label=label, zorder=3 if label == "default" else 2)
        axes.axline((exact.min(),) * 2, slope=1, color="grey", linewidth=0.5)
        axes.set(title=name.partition("/")[2], xlabel="exhaustive Φ", ylabel="Φ found")
        values = np.array([estimates(w, i, False) for i, w in enumerate(windows(name, 64, 6))])
        long.append((name, *values.mean(0)))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    save(figure, "search")
    table("16 tokens", ["Model", "Search", "Mean excess", "Worst", "r"], short)
    table("64 tokens: mean Φ found, where lower is better", ["Model", *labels], long)
