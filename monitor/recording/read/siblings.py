"""Finds the other files of a recording that was split or resumed."""

import glob
from collections.abc import Iterable
from pathlib import Path

from monitor.recording.format.codec import Manifest
from monitor.recording.read.part import peek_manifest
from monitor.recording.write.files import first_part_path


def numbered_like(path: Path) -> list[Path]:
    """The files that are named like further parts of `path`."""
    pattern = f"{glob.escape(path.stem)}.{'[0-9]' * 4}*{glob.escape(path.suffix)}"
    found = {each: each.name[len(path.stem) + 1 :] for each in path.parent.glob(pattern)}
    return sorted(each for each, rest in found.items() if rest.removesuffix(path.suffix).isdigit())


def with_resumed_parts(paths: Iterable[Path]) -> list[Path]:
    """`paths`, where the first part alone of a resumed recording stands for all of it."""
    given = list(paths)
    found: list[Path] = []
    for path in given:
        manifest = peek_manifest(path)
        parts = parts_of(path) if manifest and manifest.part == 1 else {}
        is_resumed = any(each.attempt > 1 for each in parts.values())
        found += parts if is_resumed and parts.keys() & given == {path} else [path]
    return found


def parts_of(path: Path) -> dict[Path, Manifest]:
    """The files beside `path` that are of the same recording, with itself, in order.

    If there is no `path`, they are those of the recording that began under that name.
    """
    own = peek_manifest(path)
    first = first_part_path(path, own.part) if own else path
    names = dict.fromkeys([path, first, *numbered_like(first)])
    found = {
        name: manifest
        for name in names
        if (manifest := peek_manifest(name))
        and (name == path or first_part_path(name, manifest.part) == first)
    }
    recording = next((manifest.id for manifest in found.values()), None)
    ordered = sorted(found.items(), key=lambda pair: pair[1].part)
    return {name: manifest for name, manifest in ordered if manifest.id == recording}
