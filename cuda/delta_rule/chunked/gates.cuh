// A chunk's per-token numbers: beta, and the decays that follow from g.
#pragma once

#include "cuda/delta_rule/chunked/sweep.cuh"
#include "cuda/io/scalars.cuh"
#include "cuda/tile/registers.cuh"

namespace chunkwise::kernels::delta_rule::CW_RUNG {

/// Without a gate G is 0 and the decays are 1. Tokens past the end have beta = g = 0.
struct Gates {
  Vector beta;
  Vector G;        ///< The running sum of g, as a logarithm to base 2.
  Vector y;        ///< The decay from the chunk's start to each token.
  Vector scale_y;  ///< scale y.
  Vector d;        ///< The decay from each token to the chunk's end.

  CW_DEVICE float y_last() const { return y[kTile - 1]; }
};

/// The decays between a chunk's tokens. The constructor loads from shared memory, which can overlap
/// a product.
class Decays {
 public:
  CW_DEVICE explicit Decays(const Gates& gates, bool wanted = true) {
    if (!wanted) return;
    unrolled<2>([&](int h) { of_row_[h] = gates.G.at_row(2 * h); });
    unrolled<16>([&](int c) { of_column_[c] = gates.G.at_column(4 * (c / 2) + c % 2); });
  }

  /// D_ij = exp(G_i - G_j). Above the diagonal it may overflow, and must be dropped with lower().
  CW_DEVICE Accumulator D() const {
    return make_tile(
        [&](int i) { return fast_exp2(of_row_[i / 2 % 2] - of_column_[2 * (i / 4) + i % 2]); });
  }

 private:
  float of_row_[2]{};
  float of_column_[16]{};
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

/// The same, on their way from global memory.
struct GatesInFlight {
  ScalarsInFlight beta, g;

  CW_DEVICE static GatesInFlight from(const Sweep& sweep, const Work& work, int chunk) {
    const ChunkRows rows = rows_of(work.segment, chunk);
    GatesInFlight loads{ScalarsInFlight::from(sweep.beta, rows, work.head), {}};
    if (sweep.gated) loads.g = ScalarsInFlight::from(sweep.g, rows, work.head);
    return loads;
  }

  CW_DEVICE GateInputs wait(const Sweep& sweep, const Work& work, int chunk) const {
    const ChunkRows rows = rows_of(work.segment, chunk);
    return {beta.wait(sweep.beta, rows), g.wait(sweep.g, rows)};
  }
};

CW_DEVICE GateInputs read_gates(const Sweep& sweep, const Work& work, int chunk) {
  return GatesInFlight::from(sweep, work, chunk).wait(sweep, work, chunk);
}

CW_DEVICE void write_gates(Gates& gates, const GateInputs& inputs, float scale) {
  const Pair g{to_base_two(inputs.g.first), to_base_two(inputs.g.second)};
  const float first = sum_of_earlier_lanes(g.first + g.second) + g.first;
  const Pair G{first, first + g.second};
  const float G_last = shuffle(G.second, kWarp - 1);
  const Pair y{fast_exp2(G.first), fast_exp2(G.second)};
  gates.beta.pairs[lane()] = inputs.beta;
  gates.G.pairs[lane()] = G;
  gates.y.pairs[lane()] = y;
  gates.scale_y.pairs[lane()] = {scale * y.first, scale * y.second};
  gates.d.pairs[lane()] = {fast_exp2(G_last - G.first), fast_exp2(G_last - G.second)};
}

}  // namespace chunkwise::kernels::delta_rule::CW_RUNG
