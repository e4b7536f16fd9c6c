// Reads a tile's 64 steps H = I - beta w w', for prepare.cu and finish.cu.
#pragma once

#include "cuda/io/scalars.cuh"
#include "cuda/path/chunked/floats.cuh"
#include "cuda/path/chunked/rows.cuh"
#include "cuda/tile/inverse.cuh"
#include "cuda/tile/sums.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

/// The arguments of invert_lower(), before they are multiplied by beta.
struct Steps {
  Accumulator N;  ///< -W W'.
  /// Each w's squared length in float16, over its true one. That takes the rounding out of
  /// beta w'w, where it could carry a step past 2 and make it lengthen the keys.
  Pair diagonal;
};

/// A kernel whose block is one warpgroup, and takes one tile of one key head.
struct TileKernel {
  static constexpr int kThreads = kGroup;

  Workspace workspace;
  TileLoader q, k;
  FloatTiles w;
  Tokens beta;

  static TileKernel of(const Call& call, const Workspace& workspace) {
    return {workspace, TileLoader(call.q), TileLoader(call.k), FloatTiles(call.w), call.beta};
  }

  CW_DEVICE TileCoord find_coord() const {
    return TileCoord::of_tile(workspace.sequences, block_index() / workspace.key_heads,
                              block_index() % workspace.key_heads);
  }

  /// Loads w into W and beta into `strengths`.
  template <int kWidth>
  CW_DEVICE Steps read_steps(Tile (&W)[kWidth], Vector& strengths, const TileCoord& coord) const {
    Accumulator directions[kWidth];
    unrolled<kWidth>([&](int c) { directions[c] = w.read(coord.rows(), coord.head, c); });
    if (warp_in_group() == 0)
      strengths.pairs[lane()] = read_scalars(beta, coord.rows(), coord.head);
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
