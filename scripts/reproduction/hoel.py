"""Causal emergence in space and in time (Hoel, Albantakis and Tononi 2013)."""

import numpy as np
from matplotlib.colors import PowerNorm

from monitor.measures.emergence.causal import causal_emergence, temporal_emergence
from scripts.reproduction import systems

EXAMPLES = {
    "Noisy ANDs, in space": (systems.noisy_and, causal_emergence),
    "Degenerate ANDs, in space": (systems.degenerate_and, causal_emergence),
    "Bursts, in time": (systems.bursts, temporal_emergence),
}


def run(figure):
    figure.set_size_inches(9, 5.6)
    yield "| System | States | Micro EI | Macro EI | Emergence | The search finds the grouping |"
    yield "|---|---|---|---|---|---|"
    for (name, (system, measure)), column in zip(
        EXAMPLES.items(), figure.subplots(2, 3).T, strict=True
    ):
        tpm, groups = system()
        given, found = measure(tpm, groups), measure(tpm)
        labels = found.groups.numpy()
        same = np.array_equal(np.equal.outer(labels, labels), np.equal.outer(groups, groups))
        yield (
            f"| {name} | {len(tpm)} → {len(given.tpm)} | {given.micro.ei:.4f} | "
            f"{given.macro.ei:.4f} | {given.emergence:.4f} | {'yes' if same else 'no'} |"
        )
        order = groups.argsort(kind="stable")
        micro = tpm[order][:, order], f"{name}\nmicro: {given.micro.ei:.2f} bits"
        macro = given.tpm.numpy(), f"macro: {given.macro.ei:.2f} bits"
        for axes, (matrix, title) in zip(column, (micro, macro), strict=True):
            image = axes.imshow(matrix, cmap="Blues", norm=PowerNorm(0.5, 0, 1))
            axes.set(title=title, xticks=[], yticks=[], xlabel="to", ylabel="from")
            axes.spines[:].set_visible(True)
    figure.colorbar(image, ax=figure.axes, label="probability", shrink=0.6)
    yield f"\nOne step of the bursts alone has {given.one_step.ei:.4f} bits."
