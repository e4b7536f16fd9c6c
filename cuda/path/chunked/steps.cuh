// A tile's 64 steps H = I - beta w w', as the first and the last kernel both read them.
#pragma once

#include "cuda/io/scalars.cuh"
#include "cuda/path/chunked/floats.cuh"
#include "cuda/path/chunked/rows.cuh"
#include "cuda/tile/inverse.cuh"
#include "cuda/tile/sums.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

/// What invert_lower() needs, but for beta.
struct Steps {
  Accumulator N;  ///< -W W'.
  /// Each w's squared length in float16, over its true one. That takes the rounding out of
  /// beta w'w, where it could carry a step past 2 and make it lengthen the keys.
  Pair diagonal;
};

/// A kernel whose block is one warpgroup, and takes one tile of one key head.
struct TileKernel {
  static constexpr int kThreads = kGroup;

  Depot depot;
  TileLoader q, k;
  FloatTiles w;
  Tokens beta;

  static TileKernel of(const Call& call, const Depot& depot) {
    return {depot, TileLoader(call.q), TileLoader(call.k), FloatTiles(call.w), call.beta};
  }

  CW_DEVICE Spot find_spot() const {
    return Spot::of_tile(depot.sequences, block_index() / depot.key_heads,
                         block_index() % depot.key_heads);
  }

  /// Fills W and the strengths.
  template <int kWidth>
  CW_DEVICE Steps read_steps(Tile (&W)[kWidth], Vector& strengths, const Spot& spot) const {
    Accumulator directions[kWidth];
    unrolled<kWidth>([&](int c) { directions[c] = w.read(spot.rows(), spot.head, c); });
    if (warp_in_group() == 0) strengths.pairs[lane()] = read_scalars(beta, spot.rows(), spot.head);
    unrolled<kWidth>([&](int c) { store(W[c], narrow<fp16>(directions[c])); });
    RowSums squares;
    unrolled<kWidth>([&](int c) { squares.add(directions[c] * directions[c]); });
    publish();
    const Accumulator products = row_products(W, W);
    const auto ratio = [](float rounded, float exact) {
      constexpr float kFloor = 1e-3f;  // Under this, a step is far too weak to matter.
      return (rounded + kFloor) * fast_reciprocal(exact + kFloor);
    };
    const Pair rounded = diagonal_of(products);
    const Pair exact = squares.own();
    return {-1 * products,
            {ratio(rounded.first, exact.first), ratio(rounded.second, exact.second)}};
  }
};

}  // namespace chunkwise::kernels::path::CW_RUNG
