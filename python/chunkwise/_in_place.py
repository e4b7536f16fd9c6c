"""Each operator that takes a pool as a torch.library operator that writes its results in place.

chunkwise::NAME_into takes the schema's inputs and slots, then o and ht, `write_every` and the
Settings. It returns nothing, and has no derivatives. A pool comes as ht alone, with no h0, so that
the compiler sees one tensor that changes and not two that alias.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from chunkwise._library import LIBRARY, define, types_of
from chunkwise._passes import (
    Layout,
    Prepared,
    Settings,
    current_gpu,
    has_gaps,
    layouts_of,
    without_gaps,
)
from chunkwise._schemas import SCHEMAS, Schema


class PreparedInPlace(Prepared):
    """A forward pass on the schema's inputs and slots, and then o and ht, which may be absent.

    With `state_indices`, h0 is the pool and stands for ht too.
    """

    def __init__(
        self,
        schema: Schema,
        settings: Settings,
        write_every: int | None,
        layouts: Sequence[Layout | None],
    ) -> None:
        names = [*schema.inputs, *schema.slots, "o", "ht"]
        given = {name: x for name, x in zip(names, layouts, strict=False) if x is not None}
        has_pool = "state_indices" in given and "h0" in given
        written = [name for name in given if name in ("o", "ht") or (has_pool and name == "h0")]
        self.written = [names.index(name) for name in written]

        # Positions among the addresses, which only the tensors that are present have.
        self.pool = [*given].index("h0") if has_pool else None
        self.o = [*given].index("o") if "o" in given else None
        self.spans = [_bytes_spanned(x) for x in given.values()]
        if has_pool:
            _, _, strides, _, _ = given["ht"] = given["h0"]
            if has_gaps(given["h0"][0], strides):
                raise ValueError(
                    "h0: expected a pool with a contiguous last dimension, since a pool is never "
                    f"copied; got strides {list(strides)}. For [slots, heads, V, K], pass "
                    "state_v_first=True and do not transpose it"
                )
        super().__init__(schema, False, False, settings, given, write_every)

    def overlaps_an_input(self, addresses: list[int]) -> bool:
        """Whether o may. A kernel could then read what it has already written over."""
        if self.o is None:
            return False
        start = addresses[self.o]
        end = start + self.spans[self.o]
        for i in range(self.o):  # A generator and any() would take twice as long.
            if addresses[i] < end and start < addresses[i] + self.spans[i]:
                return True
        return False

    def run_in_place(self, tensors: Sequence[Any], addresses: list[int]) -> tuple[Any, ...]:
        """Returns o and ht, each if it was allocated here."""
        if self.pool is not None:
            addresses.append(addresses[self.pool])
        results = self.run(tensors[0], addresses)
        # Autograd must learn of the change, in case an earlier operation has saved such a tensor.
        increment_version([tensors[i] for i in self.written])
        return results


def _bytes_spanned(layout: Layout) -> int:
    """From a tensor's first element to the end of its last."""
    shape, dtype, strides, _, _ = layout
    last = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else int((last + 1) * dtype.itemsize)


# A server meets many sizes of batch, so this remembers more calls than the other caches do.
prepare_in_place = functools.lru_cache(maxsize=1024)(PreparedInPlace)


def _kernel(schema: Schema, *args: Any) -> None:
    if torch.compiler.is_dynamo_compiling():  # It follows us here after a break in the graph.
        untraced: Callable[..., None] = torch.compiler.disable(_kernel)
        return untraced(schema, *args)
    gpu = args[0].get_device()
    if gpu >= 0 and gpu != current_gpu():
        with torch.cuda.device(gpu):
            return _kernel(schema, *args)

    count = len(schema.inputs)
    inputs = without_gaps(args[:count])
    state_indices, write_indices, o, ht, write_every, *values = args[count:]
    if state_indices is not None:
        inputs[[*schema.inputs].index("h0")], ht = ht, None

    def write_to(target: Tensor) -> bool:
        tensors = [*inputs, state_indices, write_indices, target, ht]
        layouts, addresses = layouts_of(tensors)
        prepared = prepare_in_place(schema, Settings._make(values), write_every, tuple(layouts))
        if prepared.overlaps_an_input(addresses):
            return False
        prepared.run_in_place(tensors, addresses)
        return True

    if has_gaps(o.shape, o.stride()) or not write_to(o):
        write_to(apart := o.new_empty(o.shape))
        o.copy_(apart)
        increment_version([o])  # A kernel may run with autograd's own counting turned off.
    return None


def _define(schema: Schema) -> Callable[..., None]:
    name, inputs = f"{schema.name}_into", types_of(schema.inputs | schema.slots, named=True)
    define(name, f"{inputs}, Tensor(o!) o, Tensor(h!)? ht, int? write_every", "")
    for device in ("CPU", "CUDA"):
        LIBRARY.impl(name, functools.partial(_kernel, schema), device)
    operator: Callable[..., None] = getattr(torch.ops.chunkwise, name).default
    torch.library.register_fake(operator, lambda *_: None, lib=LIBRARY)
    return operator


INTO = {op: _define(schema) for op, schema in SCHEMAS.items() if schema.slots}
