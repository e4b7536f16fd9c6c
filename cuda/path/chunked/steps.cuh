// A tile's 64 steps H = I - beta w w', as the first and the last kernel both read them.
#pragma once

#include "cuda/common/scalars.cuh"
#include "cuda/path/chunked/floats.cuh"
#include "cuda/path/chunked/rows.cuh"
#include "cuda/tile/inverse.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

/// A kernel whose block is one warpgroup, and takes one tile of one key head.
struct TileKernel {
  static constexpr int kThreads = kGroup;

  Depot depot;
  ChunkMap q, k;
  FloatTiles w;
  Tokens beta;

  static TileKernel of(const Call& call, const Depot& depot) {
    return {depot, ChunkMap(call.q), ChunkMap(call.k), FloatTiles(call.w), call.beta};
  }

  CW_DEVICE Spot find_spot() const {
    return Spot::of_tile(depot.sequences, block_index() / depot.key_heads,
                         block_index() % depot.key_heads);
  }

  /// Fills W and the strengths, and returns -slow(W W').
  template <int kWidth>
  CW_DEVICE Accumulator read_steps(Tile (&W)[kWidth], Vector& strengths, const Spot& spot) const {
    Accumulator directions[kWidth];
    unrolled<kWidth>([&](int c) { directions[c] = w.read(spot.rows(), spot.head, c); });
    if (warp_in_group() == 0) strengths.pairs[lane()] = read_scalars(beta, spot.rows(), spot.head);
    unrolled<kWidth>([&](int c) { store(W[c], narrow<fp16>(directions[c])); });
    publish();
    return strictly_low(-1 * row_products(W, W));
  }
};

}  // namespace chunkwise::kernels::path::CW_RUNG
