"""Compares what is captured from a tiny model of each type with its eager maps."""

import argparse
import logging
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import msgspec
import torch

from scripts.sweeping import catalogue, report
from scripts.sweeping.pool import judge_all
from scripts.sweeping.specimens import build
from scripts.sweeping.verdicts import Verdict

TARGET = 245
"""The fewest types that a full run must find right."""


def main() -> int:
    known = catalogue.model_types()
    parser = argparse.ArgumentParser(prog="scripts/sweep", description=__doc__)
    parser.add_argument("types", nargs="*", metavar="TYPE", help="by default, all")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="types at once")
    parser.add_argument("--timeout", type=int, default=300, help="seconds for each type")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every finding")
    parser.add_argument("--verbose", action="store_true", help="print every run of every type")
    options = parser.parse_args()
    if unknown := [name for name in options.types if name not in known]:
        parser.error(f"transformers has no type {', '.join(unknown)}")
    if min(options.jobs, options.timeout) < 1:
        parser.error("--jobs and --timeout must be at least 1")

    torch.set_num_threads(1)
    logging.disable()
    # What every worker needs is imported once.
    build("llama")
    import_module("monitor.producer.sources.pytorch.watcher")
    results = []
    with tempfile.TemporaryDirectory(prefix="phi-") as folder:
        _isolate(folder)
        for result in judge_all(options.types or known, options.jobs, options.timeout):
            results.append(result)
            if options.verbose or result.verdict != Verdict.RIGHT:
                print(report.account(result, every_run=options.verbose), flush=True)
    results.sort(key=lambda result: result.model_type)
    print(f"\n{report.summary(results)}")
    if options.json:
        options.json.write_bytes(msgspec.json.format(msgspec.json.encode(results)))
    right = sum(result.verdict == Verdict.RIGHT for result in results)
    is_short = not options.types and right < TARGET
    return int(is_short or any(result.verdict.fails for result in results))


def _isolate(folder: str) -> None:
    """Keeps away from the user's own settings and live runs."""
    for variable in [name for name in os.environ if name.startswith("PHI_MONITOR_")]:
        del os.environ[variable]
    os.environ["PHI_MONITOR_RUNTIME_DIR"] = os.environ["XDG_CONFIG_HOME"] = folder


sys.exit(main())
