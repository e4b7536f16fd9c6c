"""The eager call whose tensors the kernels take as they are.

That is nearly every call of a model, and a small kernel runs for less time than the general route
takes. Whether a call qualifies follows from its layouts, so it is decided once for each.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from chunkwise._kinds import Kind, recognize
from chunkwise._library import needs_dispatcher
from chunkwise._operators import needs_gradients, record_prepared
from chunkwise._passes import (
    SIXTEEN_BITS,
    Layout,
    Prepared,
    Results,
    Settings,
    current_gpu,
    prepare,
    replaced,
    state_type,
)
from chunkwise._refusals import may_have_tangents
from chunkwise._schemas import SCHEMAS, Schema, training_level


def shortcut(
    op: str, inputs: Mapping[str, Any], settings: Settings, checkpoint_level: int | None
) -> Results | None:
    """The operator's outputs, or None if the call must take the general route."""
    if torch.compiler.is_dynamo_compiling():  # It follows us here after a break in the graph.
        untraced: Callable[..., Results | None] = torch.compiler.disable(shortcut)
        return untraced(op, inputs, settings, checkpoint_level)
    schema, q = SCHEMAS[op], inputs["q"]
    tensors = [*map(inputs.get, schema.inputs)]
    if not is_plain_call(q, settings) or (recognized := recognize(tensors)) is None:
        return None

    kind, addresses, alignments = recognized
    is_training = needs_gradients(tensors)
    level = training_level(checkpoint_level) if is_training else settings.checkpoint_level
    deterministic = torch.are_deterministic_algorithms_enabled()
    prepared = _prepare_as_given(schema, deterministic, settings, level, kind, *alignments)
    if prepared is None:
        return None
    if is_training:
        return record_prepared(prepared, tensors, addresses)
    return prepared.run(q, addresses)


def is_plain_call(q: Any, settings: Settings) -> bool:
    """Whether nothing in PyTorch would watch or change a call, and its GPU is the current one."""
    if q is None or needs_dispatcher((q,), settings.scale) or may_have_tangents():
        return False
    gpu = q.get_device()
    if gpu >= 0 and gpu != current_gpu():
        return False
    device = "cpu" if gpu < 0 else "cuda"
    return not torch.is_autocast_enabled(device) or torch.get_autocast_dtype(device) == q.dtype


def has_kernel_types(schema: Schema, layouts: Sequence[Layout | None]) -> bool:
    """Whether no input is missing, and none may have to be converted."""
    assert layouts[0] is not None
    narrow: torch.dtype = layouts[0][1]
    wide = state_type(narrow)
    types = {"working": [narrow], "working_or_float32": [narrow, wide], "float32": [wide]}
    types["stored"] = [wide, *SIXTEEN_BITS]
    return all(
        spec.is_optional if x is None else spec.type == "indices" or x[1] in types[spec.type]
        for spec, x in zip(schema.inputs.values(), layouts, strict=False)
    )


@functools.lru_cache(maxsize=256)
def _prepare_as_given(
    schema: Schema,
    deterministic: bool,
    settings: Settings,
    level: int,
    kind: Kind,
    *alignments: int,
) -> Prepared | None:
    """None if a tensor is missing, or may have to be converted or copied."""
    layouts = kind.layouts(alignments)
    if not has_kernel_types(schema, layouts):
        return None
    settings = replaced(settings, checkpoint_level=level)
    return prepare(schema, False, deterministic, settings, *layouts)
