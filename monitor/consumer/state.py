"""The consumer's state as JSON values, for keyframes. Arrays come back bit for bit."""

import base64
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Floats = NDArray[np.float32]


def no_floats() -> Floats:
    return np.zeros(0, np.float32)


def dump(state: msgspec.Struct) -> dict[str, Any]:
    values: dict[str, Any] = msgspec.to_builtins(state, enc_hook=_pack)
    return values


def load(values: dict[str, Any], kind: type[T]) -> T:
    """Raises a `ValueError` or a `KeyError` if `values` are not a dumped `kind`."""
    return msgspec.convert(values, kind, dec_hook=_unpack)


def _pack(array: Floats) -> dict[str, Any]:
    data = array.astype("<f4", casting="equiv").tobytes()
    return {"shape": array.shape, "data": base64.b64encode(data).decode()}


def _unpack(kind: Any, packed: dict[str, Any]) -> Floats:
    return np.frombuffer(base64.b64decode(packed["data"]), "<f4").reshape(packed["shape"]).copy()
