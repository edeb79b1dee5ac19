"""Opens an NPY file whose header may claim anything."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.errors import InputError


def open_npy(path: Path) -> NDArray[Any]:
    """An array of real numbers, left on the disk. A mapped file cannot hold a pickle."""
    try:
        with np.errstate(over="raise"):
            array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except Exception as error:  # The header is Python source, which can fail in many ways.
        impossible = isinstance(error, ArithmeticError)
        cause = "its header gives an impossible shape" if impossible else str(error)[:200]
        raise InputError(
            f"{path} is not a whole NPY array of numbers ({cause}); write one with numpy.save"
        ) from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{path} holds {array.dtype}, not real numbers")
    return array
