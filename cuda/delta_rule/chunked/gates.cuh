// A chunk's per-token numbers: beta, and the decays that follow from g.
#pragma once

#include "cuda/delta_rule/chunked/sweep.cuh"
#include "cuda/io/scalars.cuh"
#include "cuda/sweep/block_decays.cuh"

namespace chunkwise::kernels::delta_rule::CW_RUNG {

/// Without a gate, G is 0 and the decays are 1. Tokens past the sequence's end have beta = 0.
struct Gates : ChunkDecays {
  Vector beta;
};

/// One number for each row of a chunk's q and k.
struct Norms {
  Vector q, k;
};

/// beta and g of tokens 2 l and 2 l + 1, in lane l of one warp.
struct GateInputs {
  Pair beta;
  Pair g;
};

CW_DEVICE GateInputs read_gates(const Sweep& sweep, const Work& work, int chunk) {
  const ChunkRows rows = rows_of(work.segment, chunk);
  const auto beta = ScalarsInFlight::from(sweep.beta, rows, work.head);
  ScalarsInFlight g{};
  if (sweep.gated()) g = ScalarsInFlight::from(sweep.decay.g, rows, work.head);
  return {beta.wait(sweep.beta, rows), g.wait(sweep.decay.g, rows)};
}

/// A forward sweep also applies the activations. Tokens past the chunk's end stay zero. (C17)
CW_DEVICE GateInputs read_gates(const ForwardSweep& sweep, const Work& work, int chunk) {
  GateInputs inputs = read_gates(static_cast<const Sweep&>(sweep), work, chunk);
  const int tokens = rows_of(work.segment, chunk).count;
  const auto activate = [&](Pair& own, const auto& f) {
    own = {2 * lane() < tokens ? f(own.first) : 0.0f,
           2 * lane() + 1 < tokens ? f(own.second) : 0.0f};
  };
  if (const BetaActivation& activation = sweep.beta_activation; activation.is_on()) {
    activate(inputs.beta, [&](float raw) { return activation.beta(raw); });
  }
  if (const GateActivation& activation = sweep.gate_activation; activation.is_on()) {
    const auto parameters = activation.fetch_by_warp(work.head);
    const float rate = activation.rate(parameters);
    const float bias = activation.bias(parameters);
    activate(inputs.g, [&](float raw) { return activation.gate(raw + bias, rate); });
  }
  return inputs;
}

CW_DEVICE void write_gates(Gates& gates, const GateInputs& inputs, float scale) {
  gates.beta.pairs[lane()] = inputs.beta;
  gates.set(inputs.g, scale);
}

/// With what BlockDecays needs. Only the portable backward kernel has no room for that.
struct BlockGates : Gates {
  ColumnDecays columns;
};

CW_DEVICE void write_gates(BlockGates& gates, const GateInputs& inputs, float scale) {
  write_gates(static_cast<Gates&>(gates), inputs, scale);
  gates.columns.set(gates);
}

}  // namespace chunkwise::kernels::delta_rule::CW_RUNG
