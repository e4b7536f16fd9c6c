"""Writing case files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from chunkwise import _native
from chunkwise._views import dense_on_cpu, views_of


def save_case(
    path: str | os.PathLike[str],
    op: str,
    tensors: Mapping[str, Any],
    *,
    overwrite: bool = False,
    **settings: Any,
) -> None:
    """Saves a call's inputs and results as a case file, whole or not at all.

        save_case("mine.safetensors", "retention", dict(q=q, k=k, v=v, o=o))

    The tensors are NumPy's or PyTorch's, on any device, under the names that case files use. So
    are the settings, such as `scale` and `state_v_first`.
    """
    dense = {name: dense_on_cpu(x) for name, x in tensors.items() if x is not None}
    _native.write_case(path, _native.Call(op, views_of(dense), settings), overwrite)
