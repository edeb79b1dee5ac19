"""What Φ tells apart, beside two simpler signals, and how often steady prose changes its level."""

import numpy as np
import torch
from matplotlib.figure import Figure

import monitor
from monitor.config import Levels, Settings
from monitor.consumer.smoothing import Smoother
from monitor.measures.attention.heads import head_measures
from scripts import corpus
from scripts.validation.output import save, table

MODELS = (corpus.GPT2, corpus.SMOLLM, corpus.BERT)
SIGNALS = ("Φ", "attention entropy", "repeated 3-grams")
WINDOW, SAMPLES = 64, 40


def samples(name):
    """Token ids by kind of text. A decoder gets a window's worth of context first."""
    length = WINDOW if name == corpus.BERT else 2 * WINDOW
    generator = torch.Generator().manual_seed(0)
    prose = corpus.passages(corpus.token_ids(name, corpus.prose()), length, SAMPLES)
    periods = torch.randint(4, 25, (SAMPLES,), generator=generator)
    vocabulary = corpus.tokenizer(name).vocab_size
    return {
        "prose": prose,
        "code": corpus.passages(corpus.token_ids(name, corpus.code()), length, SAMPLES),
        "random": list(torch.randint(1000, vocabulary - 1, (SAMPLES, length), generator=generator)),
        "repetition": [
            ids[torch.arange(length) % n] for ids, n in zip(prose, periods, strict=True)
        ],
    }


def signals(name, ids):
    window = corpus.attention(name, ids)[:, -WINDOW:, -WINDOW:]
    grams = [tuple(gram) for gram in ids[-WINDOW:].unfold(0, 3, 1).tolist()]
    entropy = head_measures(window, window[:, :, 0]).entropy.mean()
    return float(monitor.phi(window).value), float(entropy), 1 - len(set(grams)) / len(grams)


def auroc(positive, negative):
    difference = positive[:, None] - negative
    return float((difference > 0).mean() + (difference == 0).mean() / 2)


def separation():
    figure = Figure(figsize=(10, 7), layout="constrained")
    for row, name in zip(figure.subplots(3, 3), MODELS, strict=True):
        values = {
            kind: np.array([signals(name, ids) for ids in texts])
            for kind, texts in samples(name).items()
        }
        for index, axes in enumerate(row):
            axes.boxplot([found[:, index] for found in values.values()], tick_labels=list(values))
            axes.set_title(f"{name.partition('/')[2]}: {SIGNALS[index]}", fontsize=9)
        prose = values.pop("prose")
        for kind, found in values.items():
            scores = (f"{auroc(found[:, i], prose[:, i]):.2f}" for i in range(len(SIGNALS)))
            yield name, kind, f"{found[:, 0].mean():.2f} / {prose[:, 0].mean():.2f}", *scores
    save(figure, "texts")


def changes(values, levels):
    smoother, count = Smoother.start(values[0], 0, 0, levels), 0
    for cycle, value in enumerate(values[1:], 1):
        before = smoother.level
        smoother.add(value, cycle, cycle, Settings().smoothing)
        smoother.judge(levels, lag=1, shared=None)
        count += smoother.level != before
    return count


def steadiness():
    """Prose read token by token gives the very windows that generating it would."""
    for name in corpus.GPT2, corpus.DISTILGPT2, corpus.SMOLLM:
        series = []
        for maps in (
            corpus.attention(name, ids)
            for ids in corpus.passages(corpus.token_ids(name, corpus.prose()), 499 + WINDOW, 4)
        ):
            spans = (slice(start, start + WINDOW) for start in range(500))
            series.append([float(monitor.phi(maps[:, span, span]).value) for span in spans])
        rates = (
            f"{sum(changes(values, levels) for values in series) / 2:.1f}"
            for levels in (Levels(noise=0), Levels(noise=0, margin=0, hold=1))
        )
        low, high = np.percentile(series, [5, 95])
        yield name, f"{low:.2f} to {high:.2f}", *rates


def run():
    table("AUROC against prose", ["Model", "Text", "Mean Φ / prose's", *SIGNALS], separation())
    header = ["Model", "Φ, 5th to 95th percentile", "With no band", "Nor margin or hold"]
    table("Transitions per 1,000 cycles of steady prose", header, steadiness())
