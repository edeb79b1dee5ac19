"""The file behind `-o PAGE.html`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO

import click

from monitor.export.files import replacing
from monitor.extras import require_extra

_SIGNATURE = b'<meta name="generator" content="phi-monitor '


def page_file(
    path: Path | None, inputs: Sequence[Path], force: bool
) -> AbstractContextManager[IO[bytes] | None]:
    """Where to write the page, if one is wanted. Only an earlier page is replaced unasked."""
    if path is None:
        return nullcontext()
    if path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{path} must end in .html", param_hint="--output")
    require_extra("report", "the page")
    return replacing(path, inputs, force or _is_our_page(path))


def _is_our_page(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _SIGNATURE in file.read(256)
    except OSError:
        return False
