"""torch.func.vmap's rule for the operators: one call for each slice."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from chunkwise._passes import Results


def map_over_slices(
    operator: Callable[..., Results], info: Any, dims: Sequence[int | None], *args: Any
) -> tuple[Results, tuple[int | None, ...]]:
    """The stacked results, and the mapped dimension of each. `dims` has that of each argument."""
    if info.batch_size == 0:
        raise ValueError("vmap: chunkwise's operators need at least one slice to map over")
    calls = [
        operator(*(x if d is None else _slice(x, d, i) for x, d in zip(args, dims, strict=True)))
        for i in range(info.batch_size)
    ]
    results = tuple(None if xs[0] is None else torch.stack(xs) for xs in zip(*calls, strict=True))
    return results, tuple(None if x is None else 0 for x in results)


def _slice(x: Tensor, dim: int, index: int) -> Tensor:
    """Any strides will do for vectors. The saved bytes must be aligned, and the rest dense."""
    part = x.select(dim, index)
    return part if part.ndim == 4 else part.clone(memory_format=torch.contiguous_format)
