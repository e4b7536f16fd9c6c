"""From the arguments that flash-linear-attention (FLA) takes to those of the operators."""

from __future__ import annotations

from typing import Any, TypedDict

import torch
from torch import Tensor

from chunkwise._operators import forward, needs_gradients
from chunkwise._passes import Settings, replaced, without_gaps
from chunkwise._schemas import SCHEMAS, training_level
from chunkwise._serving import Serving, serve
from chunkwise._shortcut import shortcut
from chunkwise._types import Inputs, has_narrower_v, in_the_type_of_v, typed


class CommonOptions(TypedDict, total=False):
    """The keyword arguments that every function of chunkwise.torch takes besides its own."""

    offsets: Tensor | None  # The older name of cu_seqlens.
    transpose_state_layout: bool  # The older name of state_v_first.
    checkpoint_level: int | None  # Keep for backward: 0 the chunk states, 1 none, None what pays.
    split_sequences: bool  # With False, a sequence's bits depend on that sequence alone.
    chunk_size: int | None  # A hint for FLA's kernels, which changes no result.


class Options(CommonOptions, total=False):
    """Those, and the one that only Based's functions take by position."""

    head_first: bool  # Token tensors are [B, heads, T, ...], in and out.


class PoolOptions(Options, total=False):
    """Those, and a pool's, for the functions with a K x V state. See docs/serving.md."""

    state_indices: Tensor | None  # [N]. initial_state is a pool, and these slots are read.
    write_indices: Tensor | None  # [N], or [N, D] with write_every. By default, state_indices.
    write_every: int | None  # A state is written after so many tokens: 1, or a multiple of 64.


class ServingOptions(PoolOptions, total=False):
    """Those, and the one that some of FLA's functions take by position."""

    out: Tensor | None  # Where to write o.


_OPTIONS = (*Options.__annotations__, "cu_seqlens_cpu")  # That is a hint too.


def run(op: str, inputs: Inputs, settings: Settings, options: Options) -> tuple[Tensor, ...]:
    """Calls an operator, and returns its outputs in the schema's order."""
    serving = _take_serving(options) if options and "h0" in inputs and SCHEMAS[op].slots else None
    if options:
        inputs, settings = _with_options(op, inputs, settings, options)
    if serving is not None:
        route = _serve_heads_first if options.get("head_first") else serve
        return route(op, inputs, settings, serving)
    level = options.get("checkpoint_level")
    outputs = None if torch.compiler.is_compiling() else shortcut(op, inputs, settings, level)
    if outputs is None:
        outputs = _by_the_general_route(op, inputs, settings, level)
    if not options.get("head_first"):
        return outputs
    return tuple(
        x.transpose(1, 2).contiguous() if x is not None and spec.has_tokens else x
        for spec, x in zip(SCHEMAS[op].outputs.values(), outputs, strict=False)
    )


def for_training(
    tensors: list[Tensor | None], settings: Settings, checkpoint_level: int | None
) -> tuple[list[Tensor | None], Settings]:
    """The arguments of a call that a backward pass will follow. Any other call keeps nothing.

    A tensor that each pass would have to copy is copied here, so that autograd keeps the copy.
    """
    level = training_level(checkpoint_level)
    return without_gaps(tensors), replaced(settings, checkpoint_level=level)


def _by_the_general_route(
    op: str, inputs: Inputs, settings: Settings, checkpoint_level: int | None
) -> tuple[Tensor, ...]:
    tensors = typed(op, inputs)
    if needs_gradients(tensors):
        tensors, settings = for_training(tensors, settings, checkpoint_level)
    if not has_narrower_v(tensors):
        return forward(op, tensors, settings)
    outputs = forward(op, in_the_type_of_v(op, tensors), settings)
    return tuple(
        x.to(tensors[0].dtype) if x is not None and spec.type == "working" else x
        for spec, x in zip(SCHEMAS[op].outputs.values(), outputs, strict=False)
    )


def _take_serving(options: Any) -> Serving | None:
    """Removes those arguments from the options. None if the call uses none of them."""
    read, written = options.pop("state_indices", None), options.pop("write_indices", None)
    out, every = options.pop("out", None), options.pop("write_every", None)
    if read is None and written is None and out is None and every is None:
        return None
    return read, written, out, every


def _serve_heads_first(
    op: str, inputs: Inputs, settings: Settings, serving: Serving
) -> tuple[Tensor, Tensor | None]:
    """The inputs are already transposed."""
    read, written, out, every = serving
    view = out.transpose(1, 2) if isinstance(out, Tensor) and out.ndim == 4 else out
    o, ht = serve(op, inputs, settings, (read, written, view, every))
    return o.transpose(1, 2).contiguous() if out is None else out, ht


def _with_options(
    op: str, inputs: Inputs, settings: Settings, options: Options
) -> tuple[Inputs, Settings]:
    inputs = dict(inputs)
    for name in options:
        if name not in _OPTIONS:
            raise TypeError(f"{name}: chunkwise's {op} does not support this argument")

    if options.get("offsets") is not None:
        if inputs["cu_seqlens"] is not None:
            raise ValueError("offsets: expected this or its newer name, cu_seqlens; got both")
        inputs["cu_seqlens"] = options["offsets"]
    if options.get("head_first"):
        for name, spec in SCHEMAS[op].inputs.items():
            x = inputs.get(name)
            if isinstance(x, Tensor) and spec.has_tokens and x.ndim > 2:
                inputs[name] = x.transpose(1, 2)
    if options.get("transpose_state_layout"):
        settings = replaced(settings, state_v_first=True)
    split = options.get("split_sequences", True)
    if not isinstance(split, bool):
        raise TypeError(f"split_sequences: expected True or False, got {split!r}")
    if not split:
        settings = replaced(settings, split_sequences=False)
    level = options.get("checkpoint_level")
    if level not in (None, 0, 1):
        raise ValueError(f"checkpoint_level: expected None, 0 or 1, got {level}")
    return inputs, settings
