"""Users' arrays as tensors, and the precision and batch size to work on them in."""

from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monitor.errors import InputError

GPU_BATCH: ContextVar[int] = ContextVar("gpu_batch", default=1 << 25)
"""The most matrix entries that one step works on. Lower it when the GPU runs out of memory."""
_CPU_BATCH = 1 << 17


def as_tensor(values: Any, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor, an array or nested lists as a tensor outside autograd. Never write to it."""
    try:
        if isinstance(values, list | tuple) and values and all(map(torch.is_tensor, values)):
            values = torch.stack(values)  # NumPy takes none that has a gradient or is on a GPU.
        elif not isinstance(values, Tensor):
            # torch takes neither read-only memory nor negative strides.
            values = torch.from_numpy(np.require(values, requirements=["C", "W", "E"]))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"expected a rectangular array of numbers: {error}") from None
    if values.is_complex():
        raise InputError("expected real numbers, not complex ones")
    tensor: Tensor = values.detach().to(dtype or values.dtype)
    return tensor


def working_dtype(values: Tensor) -> torch.dtype:
    """float32, unless `values` are float64 or the host has made float32 products inexact.

    TF32 and bfloat16 products are process-wide settings, which are not ours to switch off.
    """
    backend = torch.backends.cuda if values.is_cuda else torch.backends.mkldnn
    precision = getattr(getattr(backend, "matmul", None), "fp32_precision", None)  # From torch 2.9.
    inexact = (precision or torch.get_float32_matmul_precision()) not in ("none", "ieee", "highest")
    return torch.float64 if inexact or values.dtype == torch.float64 else torch.float32


def chunks(count: int, elements_each: int, device: torch.device) -> list[slice]:
    """Slices of `count` items: each fits the cache on a CPU, and bounds the memory on a GPU."""
    budget = _CPU_BATCH if device.type == "cpu" else GPU_BATCH.get()
    size = max(1, budget // max(1, elements_each))
    return [slice(start, start + size) for start in range(0, count, size)]
