# The kernels' sources, relative to cuda/. The host double in tests/ compiles the same lists.
set(host_sources runtime/dispatch.cpp runtime/names.cpp runtime/offsets.cpp)

# Compiled twice, once for each of the two tensor-core rungs: see tile/rung.cuh.
set(chunked_sources
    based/chunked/numerator.cu
    based/chunked/passes.cu
    delta_rule/chunked/passes.cu
    iplr/chunked/passes.cu
    parallel/sum.cu
    path/chunked/blocks.cu
    path/chunked/finish.cu
    path/chunked/forward.cu
    path/chunked/keys.cu
    path/chunked/passes.cu
    path/chunked/prepare.cu
    path/chunked/queries.cu
    path/chunked/totals.cu
    retention/chunked/attention_map.cu
    retention/chunked/passes.cu)

# For every GPU from sm_80 on.
set(portable_sources
    ${chunked_sources}
    based/call.cu
    based/portable/kernels.cu
    based/recurrent.cu
    based/step.cu
    delta_rule/call.cu
    delta_rule/portable/backward.cu
    delta_rule/portable/forward.cu
    delta_rule/recurrent/backward.cu
    delta_rule/recurrent/forward.cu
    delta_rule/recurrent/step.cu
    io/gather.cu
    iplr/call.cu
    iplr/portable/kernel.cu
    iplr/recurrent.cu
    iplr/step.cu
    path/call.cu
    path/decode.cu
    path/gate.cu
    path/recurrent.cu
    recurrent/linear.cu
    recurrent/wy.cu
    retention/call.cu
    retention/portable/kernel.cu
    retention/recurrent.cu
    retention/step.cu
    schedule/link_decayed.cu
    schedule/split.cu)

# For sm_90a alone, with CW_HOPPER defined.
set(hopper_sources
    ${chunked_sources}
    based/hopper/kernels.cu
    delta_rule/hopper/backward.cu
    delta_rule/hopper/forward.cu
    iplr/hopper/kernel.cu
    retention/hopper/kernel.cu)
