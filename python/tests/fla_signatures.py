"""The positional parameters of flash-linear-attention's (FLA's) functions, in order.

They were read from the wheel of fla-core 0.6.2 on PyPI. Never copy them from chunkwise.torch, which
is tested against them.
"""

FLA_PARAMETERS = {
    "fused_chunk_based": "q k v scale use_norm",
    "parallel_based": "q k v scale use_norm",
    "chunk_delta_rule": (
        "q k v beta scale initial_state output_final_state use_qk_l2norm_in_kernel cu_seqlens "
        "cu_seqlens_cpu"
    ),
    "fused_recurrent_delta_rule": (
        "q k v beta scale initial_state output_final_state use_qk_l2norm_in_kernel cu_seqlens"
    ),
    "chunk_gated_delta_rule": (
        "q k v g beta scale initial_state output_final_state use_qk_l2norm_in_kernel "
        "use_beta_sigmoid_in_kernel allow_neg_eigval state_v_first cu_seqlens cu_seqlens_cpu "
        "chunk_indices cp_context return_intermediate_states disable_recompute use_graph "
        "max_num_seqs"
    ),
    "fused_recurrent_gated_delta_rule": (
        "q k v g gk gv beta scale initial_state output_final_state use_qk_l2norm_in_kernel "
        "use_gate_in_kernel A_log dt_bias use_beta_sigmoid_in_kernel allow_neg_eigval "
        "state_v_first cu_seqlens"
    ),
    "chunk_iplr_delta_rule": (
        "q k v a b scale initial_state output_final_state cu_seqlens cu_seqlens_cpu"
    ),
    "fused_recurrent_iplr_delta_rule": (
        "q k v a b scale initial_state output_final_state cu_seqlens"
    ),
    "parallel_path_attn": "q k v w beta g scale cu_seqlens use_cache",
    "chunk_retention": ("q k v scale initial_state output_final_state cu_seqlens"),
    "fused_chunk_retention": ("q k v scale initial_state output_final_state cu_seqlens"),
    "fused_recurrent_retention": (
        "q k v scale initial_state output_final_state reverse state_v_first cu_seqlens out"
    ),
    "parallel_retention": "q k v scale output_attentions cu_seqlens",
}
FLA_PARAMETERS["chunk_gdn"] = FLA_PARAMETERS["chunk_gated_delta_rule"]
FLA_PARAMETERS["fused_recurrent_gdn"] = FLA_PARAMETERS["fused_recurrent_gated_delta_rule"]

# Where chunkwise's positional parameters end before FLA's do.
FIRST_UNSUPPORTED = {
    "chunk_gated_delta_rule": "return_intermediate_states",
    "chunk_gdn": "return_intermediate_states",
    "fused_recurrent_retention": "out",
}

# FLA has none of these, except fused_chunk_delta_rule, which there has no positional parameters.
NOT_IN_FLA = {
    "chunk_based",
    "fused_chunk_delta_rule",
    "path_decode",
    "path_prefill",
    "validate_offsets",
}
