"""An operator on one rank's part of the tokens, and what the ranks exchange in each pass.

A state S that enters a sequence's piece leaves it as M S + C, and a gradient dS that enters from
the other end leaves as M' dS + D. A rank finds only those of M, C and D that another will read.
"""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ProcessGroup
from torch.nn import functional as F

from chunkwise._arguments import for_training
from chunkwise._operators import backward, forward, needs_gradients
from chunkwise._passes import Settings, replaced, state_type
from chunkwise._placement import Piece, Placement, gather, place_dense, place_packed
from chunkwise._refusals import check_constants, constant_scale, refuse_forward_mode
from chunkwise._schemas import SCHEMAS
from chunkwise._types import Inputs, typed

_WITH_DIAGONAL_TRANSITION = ("gla",)  # M is the exponential of the summed gates.


def run_part(
    op: str,
    inputs: Inputs,
    settings: Settings,
    cu_seqlens: Tensor | None,
    group: ProcessGroup | None,
) -> tuple[Tensor, Tensor | None]:
    """o and the final state of this rank's part."""
    if dist.get_rank(group) < 0:
        raise ValueError("group: expected one that this process is a member of")
    if torch._C._are_functorch_transforms_active():
        raise NotImplementedError(
            "chunkwise.distributed does not run under torch.func's transforms, such as vmap, grad "
            "and jvp: use backward or torch.autograd.grad"
        )
    inner = replaced(settings, state_v_first=False, final_state=True)
    if isinstance(settings.scale, Tensor):
        inner = replaced(inner, scale=constant_scale(settings.scale))
    checked = dict(zip(SCHEMAS[op].inputs, typed(op, inputs), strict=True))
    check_constants(SCHEMAS[op], [*checked.values()])
    if (h0 := checked["h0"]) is not None:
        if h0.is_floating_point():  # The state from other ranks joins it, and must not be rounded.
            h0 = h0.to(state_type(checked["q"].dtype))
        checked["h0"] = h0.mT if settings.state_v_first else h0

    placement = _place(checked, cu_seqlens, group)
    tensors = [*checked.values()]
    if needs_gradients(tensors):
        tensors, inner = for_training(tensors, inner, checkpoint_level=None)
    o, ht = _Exchange.apply(op, inner, placement, group, *tensors)

    if not settings.final_state:
        return o, None
    if cu_seqlens is not None:
        ended = ht[:-1] if placement.tail.ranks else ht
        before = placement.sequences.start
        ht = F.pad(ended, (0, 0, 0, 0, 0, 0, before, len(cu_seqlens) - 1 - before - len(ended)))
    return o, ht.mT.contiguous() if settings.state_v_first else ht


def _place(
    inputs: dict[str, Any], cu_seqlens: Tensor | None, group: ProcessGroup | None
) -> Placement:
    """Also gives a packed part's inputs the offsets and the states of its own sequences."""
    q, h0, rank = inputs["q"], inputs["h0"], dist.get_rank(group)
    if cu_seqlens is None:
        if h0 is not None and rank > 0:
            raise ValueError(f"initial_state: only rank 0 may pass it, and this is rank {rank}")
        return place_dense(group)
    placement = place_packed(cu_seqlens, q, h0, group)
    inputs["cu_seqlens"] = torch.tensor(placement.offsets, device=q.device)
    if h0 is not None:
        inputs["h0"] = h0[placement.sequences.start : placement.sequences.stop]
    return placement


class _Part:
    """An operator on some tokens."""

    def __init__(self, op: str, settings: Settings, inputs: dict[str, Any]) -> None:
        self.schema, self.settings, self.inputs = SCHEMAS[op], settings, inputs
        shapes = {name: x.shape for name, x in inputs.items() if x is not None}
        results = self.schema.output_shapes(
            shapes, state_v_first=False, final_state=True, extras=False
        )
        self.state_shape = results["ht"]

    def only(self, piece: Piece) -> _Part:
        """The same on one piece, for a summary. That keeps nothing for a backward pass."""
        inputs = self.inputs | {"cu_seqlens": None}
        for name, x in inputs.items():
            if x is not None and self.schema.inputs[name].has_tokens:
                inputs[name] = x[:, piece.tokens]
        if inputs["h0"] is not None:
            inputs["h0"] = inputs["h0"][piece.states]
        return _Part(self.schema.name, replaced(self.settings, checkpoint_level=1), inputs)

    def zeros(self, *shape: int) -> Tensor:
        """In the type of a state."""
        q = self.inputs["q"]
        return q.new_zeros(shape, dtype=state_type(q.dtype))

    def forward(self, **changes: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        """o, the final state, and what the pass saves."""
        results = forward(self.schema.name, [*(self.inputs | changes).values()], self.settings)
        return results[0], results[1], results[-1]

    def backward(self, do: Tensor, dht: Tensor, saved: Tensor | None) -> dict[str, Tensor]:
        tensors = [*self.inputs.values(), do, dht, saved]
        gradients = backward(self.schema.name, tensors, self.settings)
        return dict(zip(self.schema.gradients, gradients, strict=True))

    def transition_shape(self) -> tuple[int, int]:
        """Of M. A scalar is 1 x 1, and a diagonal is kept as one column."""
        K = self.state_shape[2]
        if self.schema.has_scalar_transition:
            return 1, 1
        return (K, 1) if self.schema.name in _WITH_DIAGONAL_TRANSITION else (K, K)

    def transition(self) -> Tensor:
        """M: what the identity becomes when nothing is written."""
        v, (rows, columns) = self.inputs["v"], self.transition_shape()
        if self.schema.name in _WITH_DIAGONAL_TRANSITION:
            return self.inputs["g"].sum(1, dtype=state_type(v.dtype)).exp()[..., None]
        identity = self.zeros(*self.state_shape[:2], rows, columns)
        identity.diagonal(dim1=2, dim2=3).fill_(1)
        axes = ("K", "V") if self.schema.has_scalar_transition else ("V",)
        resized = [n for n, x in self.schema.inputs.items() if x.has_tokens and x.axes[-1] in axes]
        zeros = v.new_zeros(*v.shape[:3], columns)
        return self.forward(h0=identity, **dict.fromkeys(resized, zeros))[1]


def _transposed(M: Tensor) -> Tensor:
    """A scalar or a diagonal is its own transpose."""
    return M if M.shape[-1] == 1 else M.mT


def _compose(maps: list[tuple[Tensor, Tensor]]) -> Tensor:
    """What the maps S -> M S + C make of zero, in turn. float64 is safe from TF32 and autocast."""
    S = maps[0][1].double()
    for M, C in maps[1:]:
        S = (M * S if M.shape[-1] == 1 else M.double() @ S) + C
    return S.to(maps[0][1].dtype)


def _exchange_maps(
    part: _Part, M: Tensor | None, C: Tensor | None, group: ProcessGroup | None
) -> list[tuple[Tensor, Tensor]]:
    """Each rank's M and C. Zeros stand for one that no rank reads."""
    B, (_, heads, K, V) = len(part.inputs["q"]), part.state_shape
    shapes = (B, heads, *part.transition_shape()), (B, heads, K, V)
    mine = [part.zeros(*shape) if x is None else x for x, shape in zip((M, C), shapes, strict=True)]
    cut = math.prod(shapes[0])
    messages = gather(torch.cat([x.flatten() for x in mine]), group)
    return [(x[:cut].view(shapes[0]), x[cut:].view(shapes[1])) for x in messages]


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        op: str,
        settings: Settings,
        placement: Placement,
        group: ProcessGroup | None,
        *tensors: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        part = _Part(op, settings, dict(zip(SCHEMAS[op].inputs, tensors, strict=True)))
        head, tail, h0 = placement.head, placement.tail, part.inputs["h0"]

        M = C = None
        if not head.ranks:  # Nothing enters, so the answer need not wait, and it has C.
            o, ht, saved = part.forward()
            C = ht[tail.states] if tail.ranks else None
        elif placement.is_crossed:
            piece = part.only(tail)
            M, C = piece.transition(), piece.forward(h0=None)[1]
        elif tail.ranks:
            C = part.only(tail).forward()[1]
        maps = _exchange_maps(part, M, C, group)

        if head.ranks:
            part.inputs["h0"] = part.zeros(*part.state_shape) if h0 is None else h0.clone()
            part.inputs["h0"][head.states] = _compose([maps[rank] for rank in head.ranks])
            o, ht, saved = part.forward()

        ctx.call, ctx.has_h0 = (op, settings, placement, group), h0 is not None
        ctx.transitions = {rank: _transposed(maps[rank][0]).clone() for rank in tail.ranks}
        ctx.save_for_backward(*part.inputs.values(), saved)
        return o, ht

    @staticmethod
    def backward(ctx: Any, do: Tensor, dht: Tensor) -> tuple[Tensor | None, ...]:
        """The same from the other end.

        Every result comes from the backward operator, which refuses to be differentiated.
        """
        (op, settings, placement, group), (*tensors, saved) = ctx.call, ctx.saved_tensors
        part = _Part(op, settings, dict(zip(SCHEMAS[op].inputs, tensors, strict=True)))
        head, tail = placement.head, placement.tail

        D = part.zeros(len(do), *part.state_shape[1:])
        if not tail.ranks:  # No gradient enters, so the answer need not wait, and it has D.
            gradients = part.backward(do, dht, saved)
            D = gradients["dh0"][head.states] if head.ranks else D
        elif head.ranks:
            D = part.only(head).backward(do[:, head.tokens], dht[head.states], None)["dh0"]
        Ds = gather(D.detach(), group)

        if tail.ranks:
            dht = dht.clone(memory_format=torch.contiguous_format)
            dht[tail.states] += _compose([(ctx.transitions[r], Ds[r]) for r in tail.ranks])
            gradients = part.backward(do, dht, saved)

        if not ctx.has_h0:
            del gradients["dh0"]
        elif head.ranks:  # That state came from other ranks, and not from this one's argument.
            gradients["dh0"][head.states] = 0
        return None, None, None, None, *(gradients.get(f"d{name}") for name in part.inputs)

    jvp = staticmethod(refuse_forward_mode)
