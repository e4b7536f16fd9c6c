"""Right kernels for the gated delta rule whose algebra is not the reference's.

They follow the chunked form of Yang et al., "Gated Delta Networks" (2024), as most kernels do: the
gates are summed in float32, the inverse is explicit, W and U are stored, and gradients come from
autograd. They share nothing with the library, so the harness has no excuse for knowing them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F


def to_bfloat16(x):
    return x.bfloat16().float()


def truncated(x, lost_bits):
    """To float32 without its last bits."""
    words = x.float().contiguous().view(torch.int32)
    return (words & -(1 << lost_bits)).view(torch.float32).to(x.dtype)


def rounded(x, lost_bits):
    words = x.float().contiguous().view(torch.int32)
    return truncated((words + (1 << lost_bits - 1)).view(torch.float32), lost_bits).to(x.dtype)


def truncated_to_tf32(x):
    return truncated(x, 13)


def rounded_to_tf32(x):
    return rounded(x, 13)


@dataclass(frozen=True)
class Design:
    chunk: int
    dtype: torch.dtype  # Of q, k, v and o.
    precision: str | None = None  # What its author would tell the harness.
    operand: Callable = torch.clone  # What a matrix product reads of each factor.
    stored: Callable = torch.clone  # What is kept of the inverse, W and U.
    arithmetic: torch.dtype = torch.float32  # Of everything else.


DESIGNS = {
    "bfloat16_64": Design(64, torch.bfloat16, operand=to_bfloat16, stored=to_bfloat16),
    "bfloat16_16": Design(16, torch.bfloat16, operand=to_bfloat16, stored=to_bfloat16),
    "float32_128": Design(128, torch.float32),
    "tf32_rounded_32": Design(32, torch.float32, "tf32", rounded_to_tf32),
    "tf32_truncated_64": Design(64, torch.float32, "tf32", truncated_to_tf32),
}


class _Product(torch.autograd.Function):
    """a @ b as tensor cores take it, in both passes."""

    @staticmethod
    def forward(ctx, a, b, operand):
        a, b, ctx.operand = operand(a), operand(b), operand
        ctx.save_for_backward(a, b)
        return a @ b

    @staticmethod
    def backward(ctx, gradient):
        (a, b), gradient = ctx.saved_tensors, ctx.operand(gradient)
        return gradient @ b.mT, a.mT @ gradient, None


def _dense(design, q, k, v, g, beta, state):
    """Sequences of one length, as [N, T, HV, ...]."""
    T = q.shape[1]
    size = max(1, min(design.chunk, T))
    count = max(1, -(-T // size))

    def product(a, b):
        return _Product.apply(a, b, design.operand)

    def stored(x):
        return x + (design.stored(x.detach()) - x.detach())

    def chunks(x):
        x = F.pad(x, (0, 0, 0, 0, 0, count * size - T))
        return x.unflatten(1, (count, size)).permute(1, 0, 3, 2, 4)

    g = g.masked_fill(g == -torch.inf, -200)  # A difference of two infinite sums is NaN.
    q, k, v, g, beta = map(chunks, (q, k, v, g[..., None], beta[..., None]))
    sums = g.cumsum(-2)
    identity = torch.eye(size, dtype=q.dtype, device=q.device)
    above = torch.ones_like(identity, dtype=torch.bool).triu(1)
    decays = (sums - sums.mT).masked_fill(above, -torch.inf).exp()

    system = (beta * product(k, k.mT) * decays).tril(-1)
    inverse = stored(
        torch.linalg.solve_triangular(system, identity, upper=False, unitriangular=True)
    )
    w = stored(product(inverse, beta * sums.exp() * k))
    u = stored(product(inverse, beta * v))
    scores = product(q, k.mT) * decays
    last = sums[..., -1:, :]

    outputs = []
    steps = (q * sums.exp(), k * (last - sums).exp(), w, u, scores, last.exp())
    for q_c, k_c, w_c, u_c, scores_c, decay in zip(*steps, strict=True):
        update = u_c - product(w_c, state)
        outputs.append(product(q_c, state) + product(scores_c, update))
        state = decay * state + product(k_c.mT, update)
    return torch.cat(outputs, 2).transpose(1, 2)[:, :T], state


def _packed(design, inputs, states, offsets):
    """The sequences of each length run as one batch."""
    o, finals = torch.zeros_like(inputs[2][0]), states
    for length in offsets.diff().unique().tolist():
        members = (offsets.diff() == length).nonzero()[:, 0]
        rows = offsets[members, None] + torch.arange(length, device=o.device)
        some, final = _dense(design, *(x[0, rows] for x in inputs), states[members])
        o = o.index_copy(0, rows.flatten(), some.flatten(0, 1))
        finals = finals.index_copy(0, members, final)
    return o[None], finals


def sound(design):
    """The gated delta rule, with flash-linear-attention's signature."""

    def gated_delta_rule(
        q,
        k,
        v,
        g,
        beta,
        scale,
        initial_state=None,
        output_final_state=False,
        use_qk_l2norm_in_kernel=False,
        cu_seqlens=None,
    ):
        (B, _, H, K), (HV, V) = q.shape, v.shape[2:]
        N = B if cu_seqlens is None else len(cu_seqlens) - 1
        inputs = [x.to(design.arithmetic) for x in (q, k, v, g, beta)]
        if cu_seqlens is not None:  # The padding may hold NaN, which must reach no gradient.
            row = torch.arange(q.shape[1], device=q.device)
            outside = (row < cu_seqlens[0]) | (row >= cu_seqlens[-1])
            inputs = [x.index_fill(1, row[outside], 0) for x in inputs]
        if use_qk_l2norm_in_kernel:
            inputs[:2] = [x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in inputs[:2]]
        inputs[:2] = [x.repeat_interleave(HV // H, 2) for x in inputs[:2]]
        states = inputs[2].new_zeros(N, HV, K, V) if initial_state is None else initial_state
        states = states.to(design.arithmetic)
        if cu_seqlens is None:
            o, final = _dense(design, *inputs, states)
        else:
            o, final = _packed(design, inputs, states, cu_seqlens.long())
        return (scale * o).to(v.dtype), final.float() if output_final_state else None

    return gated_delta_rule
