// The calls of a table row, given the function that puts named views into the operator's
// struct of arguments. The library overloads on that struct, so this is all that they differ by.
#pragma once

#include "chunkwise/cuda.hpp"
#include "chunkwise/reference.hpp"
#include "harness/operators/operator.hpp"

namespace chunkwise::harness {

/// The arguments that every operator has.
template <class Args>
Args common_args(const Call& call) {
  return {
      .q = call["q"],
      .k = call["k"],
      .v = call["v"],
      .h0 = call["h0"],
      .cu_seqlens = call["cu_seqlens"],
      .scale = call.settings.scale,
      .state_v_first = call.settings.state_v_first,
      .o = call["o"],
      .ht = call["ht"],
      .d_o = call["do"],
      .dht = call["dht"],
      .dq = call["dq"],
      .dk = call["dk"],
      .dv = call["dv"],
      .dh0 = call["dh0"],
  };
}

template <auto args_of>
void run_reference_with(const Call& call, Pass pass, const reference::Options& options) {
  if (pass == Pass::forward) {
    reference::forward(args_of(call), options);
  } else {
    reference::backward(args_of(call), options);
  }
}

template <auto args_of>
cuda::Plan plan_cuda_with(const Call& call, const cuda::Options& options) {
  return cuda::plan(args_of(call), options);
}

template <auto args_of>
void run_cuda_with(const Call& call, Pass pass, const cuda::Resources& resources,
                   const cuda::Options& options) {
  if (pass == Pass::forward) {
    cuda::forward(args_of(call), resources, options);
  } else {
    cuda::backward(args_of(call), resources, options);
  }
}

template <auto args_of>
const Stages* stages_with() {
  static const Stages stages{
      .reference_wy =
          [](const Call& call, const WyFactors& factors, const reference::Options& options) {
            reference::wy_factors(args_of(call), factors, options);
          },
      .cuda_wy = [](const Call& call, const WyFactors& factors,
                    void* stream) { cuda::wy_factors(args_of(call), factors, stream); },
      .reference_states =
          [](const Call& call, const View& states, const reference::Options& options) {
            reference::chunk_states(args_of(call), states, options);
          },
  };
  return &stages;
}

}  // namespace chunkwise::harness
