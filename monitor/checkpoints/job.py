"""What `phi-monitor measure` asks of its child process: the checkpoints, and the text."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from monitor.errors import InputError, LimitError

MAX_TEXT_CHARACTERS = 16 << 20
_STEP_IN_NAME = re.compile(
    r"(?:checkpoint|ckpt|step|iter)[-_]?(\d{1,15})(?!\d*[a-z])", re.IGNORECASE
)


class Checkpoint(Struct, frozen=True, kw_only=True):
    model: str
    """A folder, or a name on the Hugging Face hub."""
    revision: str = "main"
    run: str
    """The name of its run in the recording."""
    step: int | None


class ReadingJob(Struct, frozen=True, kw_only=True):
    checkpoints: tuple[Checkpoint, ...]
    text_file: str
    """A UTF-8 copy of the text, which the user may have given through a pipe."""
    tokens: int | None = None
    stride: int = 1
    dtype: str = "auto"


def find_checkpoints(arguments: Sequence[str]) -> tuple[Checkpoint, ...]:
    """Each argument's checkpoint; in the order of their steps if all have one."""
    if any("\ud800" <= letter <= "\udfff" for letter in "".join(arguments)):
        raise InputError("a model's name holds bytes that are not text; use UTF-8")
    found = []
    for argument, run in zip(arguments, _run_names(arguments), strict=True):
        folder = Path(argument)
        model, _, revision = (argument, "", "") if folder.exists() else argument.partition("@")
        step = _step(folder.resolve() if folder.is_dir() else folder)
        found.append(Checkpoint(model=model, revision=revision or "main", run=run, step=step))
    if all(each.step is not None for each in found):  # A shell puts 1000 before 200.
        found.sort(key=lambda each: each.step or 0)
    return tuple(found)


def _run_names(arguments: Sequence[str]) -> list[str]:
    """The last part of each name, or the whole where that would not tell two apart."""
    short = [Path(each).name or Path(each).resolve().name for each in arguments]
    names, seen = [], Counter[str]()
    for argument, name in zip(arguments, short, strict=True):
        rivals = {other for other, last in zip(arguments, short, strict=True) if last == name}
        name = name if len(rivals) == 1 else str(Path(argument))
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
    return names


def _step(checkpoint: Path) -> int | None:
    """The step that Trainer saved or, without that, the one in the name."""
    state = checkpoint / "trainer_state.json"
    if state.is_file():
        try:  # Not with msgspec, which refuses the NaN that a diverged loss is saved as.
            return int(json.loads(state.read_bytes())["global_step"])
        except (OSError, ValueError, LookupError, TypeError, OverflowError) as error:
            raise InputError(f"cannot read `global_step` in {state}: {error}") from None
    named = _STEP_IN_NAME.findall(checkpoint.name)
    return int(named[-1]) if named else None


def read_text(path: Path) -> str:
    """The text in a UTF-8 file, less a byte-order mark and white space at its end.

    Lines end in `\\n` on every system.
    """
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_TEXT_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise LimitError(f"{path} is past the limit of {MAX_TEXT_CHARACTERS:,} characters a text")
    if not (text := text.rstrip()):
        raise InputError(f"{path} is empty; give a text of a few hundred words or more")
    return text
