"""The operators for PyTorch, with flash-linear-attention's (FLA's) names and signatures.

    from chunkwise.torch import chunk_gated_delta_rule  # was: from fla.ops import ...

CUDA tensors run the kernels, and CPU tensors the chunked reference. Token tensors are
[B, T, heads, dim], states are [N, heads, K, V], and `scale` is K^-1/2 unless given.

Where FLA has a name for each of its kernels, the names here differ in their signatures at most:
every call runs the fastest kernel that can take it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from torch import Tensor

from chunkwise._arguments import CommonOptions, Options, beta_of, log_decay_of, run, typed
from chunkwise._offsets import validate_offsets
from chunkwise._passes import Settings
from chunkwise._steps import step

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "chunk_based",
    "chunk_delta_rule",
    "chunk_gated_delta_rule",
    "chunk_gdn",
    "chunk_iplr_delta_rule",
    "chunk_retention",
    "fused_chunk_based",
    "fused_chunk_delta_rule",
    "fused_chunk_retention",
    "fused_recurrent_delta_rule",
    "fused_recurrent_gated_delta_rule",
    "fused_recurrent_gdn",
    "fused_recurrent_iplr_delta_rule",
    "fused_recurrent_retention",
    "parallel_based",
    "parallel_path_attn",
    "parallel_retention",
    "path_decode",
    "path_prefill",
    "validate_offsets",
]


def chunk_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    *,
    state_v_first: bool = False,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor | None]:
    """S_t = (I - beta_t k_t k_t') S_{t-1} + beta_t k_t v_t', and o_t = scale S_t' q_t.

    Returns o and the final state. v and beta may have a multiple of the heads of q and k.
    """
    beta = beta_of(beta, v)
    inputs = {"q": q, "k": k, "v": v, "beta": beta, "h0": initial_state, "cu_seqlens": cu_seqlens}
    settings = Settings(
        scale,
        use_qk_l2norm=use_qk_l2norm_in_kernel,
        state_v_first=state_v_first,
        final_state=output_final_state,
    )
    o, ht = run("delta_rule", inputs, settings, options)[:2]
    return o, ht


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor | None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: None = None,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor | None]:
    """The delta rule, with the state multiplied by exp(g_t) before each step.

    With use_gate_in_kernel, g stands for -exp(A_log) softplus(g + dt_bias). With
    use_beta_sigmoid_in_kernel, beta stands for its sigmoid, which allow_neg_eigval doubles.
    """
    if cp_context is not None:
        raise NotImplementedError("cp_context is not supported: use chunkwise.distributed")
    g = log_decay_of(g, use_gate_in_kernel, A_log, dt_bias, options.get("head_first", False))
    beta = beta_of(beta, v, activate=use_beta_sigmoid_in_kernel, allow_neg_eigval=allow_neg_eigval)
    inputs = {"q": q, "k": k, "v": v, "beta": beta, "g": g}
    inputs |= {"h0": initial_state, "cu_seqlens": cu_seqlens}
    settings = Settings(
        scale,
        use_qk_l2norm=use_qk_l2norm_in_kernel,
        state_v_first=state_v_first,
        final_state=output_final_state,
    )
    o, ht = run("delta_rule" if g is None else "gated_delta_rule", inputs, settings, options)[:2]
    return o, ht


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: None = None,
    gv: None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor | None]:
    """chunk_gated_delta_rule, with the arguments in another order."""
    if gk is not None or gv is not None:
        raise NotImplementedError("gk and gv, which decay each channel, are not supported")
    return chunk_gated_delta_rule(
        q,
        k,
        v,
        g,
        beta,
        scale=scale,
        initial_state=initial_state,
        output_final_state=output_final_state,
        use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel,
        use_beta_sigmoid_in_kernel=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        state_v_first=state_v_first,
        cu_seqlens=cu_seqlens,
        use_gate_in_kernel=use_gate_in_kernel,
        A_log=A_log,
        dt_bias=dt_bias,
        **options,
    )


def chunk_iplr_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    *,
    state_v_first: bool = False,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor | None]:
    """S_t = (I + b_t a_t') S_{t-1} + k_t v_t', and o_t = scale S_t' q_t.

    Returns o and the final state.
    """
    inputs = {"q": q, "k": k, "v": v, "a": a, "b": b, "h0": initial_state, "cu_seqlens": cu_seqlens}
    settings = Settings(scale, state_v_first=state_v_first, final_state=output_final_state)
    o, ht = run("iplr", inputs, settings, options)[:2]
    return o, ht


def chunk_retention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    *,
    state_v_first: bool = False,
    log_decay: Tensor | None = None,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor | None]:
    """S_t = gamma_h S_{t-1} + k_t v_t', and o_t = scale S_t' q_t. Returns o and the final state.

    gamma_h is 1 - 2^(-5-h), unless `log_decay`, [H], gives its logarithm as a constant.
    """
    inputs = {"q": q, "k": k, "v": v, "log_decay": log_decay}
    inputs |= {"h0": initial_state, "cu_seqlens": cu_seqlens}
    settings = Settings(scale, state_v_first=state_v_first, final_state=output_final_state)
    o, ht = run("retention", inputs, settings, options)[:2]
    return o, ht


def fused_recurrent_retention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    reverse: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    *,
    log_decay: Tensor | None = None,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor | None]:
    """chunk_retention, with the arguments in another order."""
    if reverse:
        raise NotImplementedError("reverse=True is not supported: flip the tokens instead")
    return chunk_retention(
        q,
        k,
        v,
        scale=scale,
        initial_state=initial_state,
        output_final_state=output_final_state,
        cu_seqlens=cu_seqlens,
        state_v_first=state_v_first,
        log_decay=log_decay,
        **options,
    )


def parallel_retention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    output_attentions: bool = False,
    cu_seqlens: Tensor | None = None,
    *,
    log_decay: Tensor | None = None,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor | None]:
    """Retention with no states. Returns o and the map [B, H, T, T], which has no gradient."""
    inputs = {"q": q, "k": k, "v": v, "log_decay": log_decay, "cu_seqlens": cu_seqlens}
    o, _, attn = run("retention", inputs, Settings(scale, extras=output_attentions), options)[:3]
    return o, attn


def parallel_based(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    use_norm: bool = True,
    head_first: bool = False,
    *,
    cu_seqlens: Tensor | None = None,
    **options: Unpack[CommonOptions],
) -> Tensor:
    """Causal attention with exp(x) replaced by 1 + x + x^2 / 2. Returns o alone."""
    inputs = {"q": q, "k": k, "v": v, "cu_seqlens": cu_seqlens}
    all_options: Options = {"head_first": head_first, **options}
    return run("based", inputs, Settings(scale, use_norm=use_norm), all_options)[0]


def chunk_based(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    *,
    use_norm: bool = True,
    state_v_first: bool = False,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor | None]:
    """parallel_based with a state, which FLA does not offer. Returns o and the final state.

    A state is [N, H, F, V + 1], with F = (K + 1)(K + 2) / 2: the moments of the keys so far.
    """
    inputs = {"q": q, "k": k, "v": v, "h0": initial_state, "cu_seqlens": cu_seqlens}
    settings = Settings(
        scale, use_norm=use_norm, state_v_first=state_v_first, final_state=output_final_state
    )
    o, _, ht = run("based", inputs, settings, options)[:3]
    return o, ht


def parallel_path_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    w: Tensor,
    beta: Tensor,
    g: Tensor | None = None,
    scale: float | None = None,
    cu_seqlens: Tensor | None = None,
    use_cache: bool = False,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor | None]:
    """Softmax attention in which each token moves the keys before it by I - beta_t w_t w_t'.

    Returns o and the key cache, which is float32 at least and has no gradient. q and g may have a
    multiple of the heads of the others.
    """
    inputs = {"q": q, "k": k, "v": v, "w": w, "beta": beta, "g": g, "cu_seqlens": cu_seqlens}
    o, k_cache = run("path", inputs, Settings(scale, extras=use_cache), options)[:2]
    return o, k_cache


def path_prefill(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    w: Tensor,
    beta: Tensor,
    g: Tensor | None = None,
    scale: float | None = None,
    cu_seqlens: Tensor | None = None,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor, Tensor | None]:
    """parallel_path_attn on a prompt. Returns o, and the k_cache and g_cache for path_decode.

    The caches are shaped like k and g, are float32 at least, and have no gradient. Without g,
    g_cache is None.
    """
    inputs = {"q": q, "k": k, "v": v, "w": w, "beta": beta, "g": g, "cu_seqlens": cu_seqlens}
    o, k_cache, g_cache = run("path", inputs, Settings(scale, extras=True), options)[:3]
    return o, k_cache, g_cache


def path_decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    w: Tensor,
    beta: Tensor,
    g: Tensor | None = None,
    scale: float | None = None,
    *,
    k_cache: Tensor,
    v_cache: Tensor,
    g_cache: Tensor | None = None,
    lengths: Tensor,
) -> Tensor:
    """One new token, [B, 1, heads, ...], for each sequence. Returns o, which has no gradient.

    The caches are [B, L, heads, ...], and `lengths`, [B], counts each sequence's rows in use. The
    step updates those rows in place, and appends the token. Add 1 to `lengths` after it.
    """
    inputs = {"q": q, "k": k, "v": v, "w": w, "beta": beta, "g": g, "lengths": lengths}
    inputs |= {"k_cache": k_cache, "v_cache": v_cache, "g_cache": g_cache}
    return step("path_decode", typed("path_decode", inputs), Settings(scale))


fused_chunk_delta_rule = fused_recurrent_delta_rule = chunk_delta_rule
chunk_gdn = chunk_gated_delta_rule
fused_recurrent_gdn = fused_recurrent_gated_delta_rule
fused_recurrent_iplr_delta_rule = chunk_iplr_delta_rule
fused_chunk_retention = chunk_retention
fused_chunk_based = parallel_based

# For each operator, a function that has FLA's positional parameters. chunkwise.verify calls a
# user's function as it would call this one.
_FLA_FUNCTIONS: dict[str, Callable[..., object]] = {
    "delta_rule": chunk_delta_rule,
    "gated_delta_rule": chunk_gated_delta_rule,
    "iplr": chunk_iplr_delta_rule,
    "retention": chunk_retention,
    "based": parallel_based,
    "path": parallel_path_attn,
}
