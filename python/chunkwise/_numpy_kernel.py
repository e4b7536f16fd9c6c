"""A function on NumPy's arrays as the harness's callback. It may wrap JAX, MLX or ctypes."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from chunkwise._kernel import Backward, Kernel, bytes_of, with_guards
from chunkwise._schemas import Schema

if TYPE_CHECKING:
    from chunkwise._native import View


class NumPyKernel(Kernel):
    """It passes q, k and v by position, and all else by name. **kwargs takes any name."""

    default_type = "float32"

    def __init__(self, fn: Callable[..., Any], schema: Schema, backward: Backward) -> None:
        super().__init__(fn, schema, backward)
        self.has_gradients = callable(backward)

    def working_type(self, asked: Any) -> str:
        name = super().working_type(asked)
        if name == "bfloat16":
            _dtype(name)  # A missing package is not the function's failure.
        return name

    def untested(self) -> dict[str, str]:
        if self.backward is not True:
            return super().untested()
        reason = "NumPy has no autograd, and `backward` is not a function"
        gradients = [*self.schema.incoming, *self.schema.gradients]
        return dict.fromkeys(gradients, reason) | super().untested()

    def _takes(self, keyword: str) -> bool:
        return self.takes_kwargs or super()._takes(keyword)

    def _guarded(self, view: View) -> tuple[Any, Callable[[], bool]]:
        before, place = with_guards(view, _dtype(view[1]).itemsize)
        memory = before.copy()
        return _laid_out(memory[place], view), lambda: np.array_equal(memory, before)

    def _store(self, result: Any, view: View) -> None:
        target = _laid_out(bytes_of(view, _dtype(view[1]).itemsize), view)
        with np.errstate(over="ignore"):  # The judge reports the infinity.
            target[...] = np.asarray(result)


def _dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        try:
            importlib.import_module("ml_dtypes")  # It teaches NumPy the name.
        except ImportError as error:
            raise ValueError("dtype: NumPy needs the package ml_dtypes for bfloat16") from error
    return np.dtype(name)


def _laid_out(data: NDArray[np.uint8], view: View) -> NDArray[Any]:
    _, name, _, shape, strides = view
    dtype = _dtype(name)
    return np.ndarray(shape, dtype, data, strides=[stride * dtype.itemsize for stride in strides])
