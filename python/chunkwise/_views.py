"""NumPy arrays and PyTorch tensors as the extension module sees them. A view owns nothing."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from chunkwise._native import View, Views


@functools.cache
def type_name(dtype: object) -> str:
    """The name of a NumPy or PyTorch type, such as "bfloat16"."""
    if isinstance(dtype, type) and issubclass(dtype, np.generic):
        return np.dtype(dtype).name
    return str(dtype).removeprefix("torch.")


def tensor_view(x: Tensor) -> View:
    return x.data_ptr(), type_name(x.dtype), x.get_device(), x.shape, x.stride()


def dense_on_cpu(x: Any) -> Any:
    """The array or tensor itself if it is dense and on the CPU, and otherwise a copy that is."""
    if hasattr(x, "data_ptr"):
        x = x.detach().cpu().resolve_neg().contiguous()
        return x.new_zeros(x.shape) if x._is_zerotensor() else x  # A ZeroTensor has no memory.
    array = np.asarray(x)
    return np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])


def views_of(dense: Mapping[str, Any]) -> Views:
    """Views of what dense_on_cpu() returned, which the caller must keep alive."""
    views = {}
    for name, x in dense.items():
        if isinstance(x, np.ndarray):
            strides = tuple(stride // max(x.itemsize, 1) for stride in x.strides)
            views[name] = (x.ctypes.data, x.dtype.name, -1, x.shape, strides)
        else:
            views[name] = tensor_view(x)
    return views
