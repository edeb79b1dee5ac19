"""Runs the studies named on the command line, or all of them."""

import sys

import torch

from scripts.validation import published, search, texts, training
from scripts.validation.zoo import generation, runaways

STUDIES = {
    **{each.__name__.rpartition(".")[2]: each.run for each in (published, search, texts, training)},
    "zoo-tuning": generation.run_tuning,
    "zoo": generation.run_held_out,
    "zoo-training": runaways.run,
}

names = sys.argv[1:] or list(STUDIES)
if not set(names) <= STUDIES.keys():
    sys.exit(f"choose from {', '.join(STUDIES)}")
torch.set_num_threads(1)
for name in names:
    STUDIES[name]()
