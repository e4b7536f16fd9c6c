// From tiles to blocks, and back. Carrying the rows of the identity across a block's tiles gives
// the running products of their matrices, and rows do not mix. So each warpgroup takes 64 of them.
#include "cuda/path/chunked/floats.cuh"
#include "cuda/path/chunked/rows.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

template <int kWidth>
struct BlockKernel {
  static constexpr int kThreads = kGroup;
  static constexpr int kBlocksPerSm = kWidth == 1 ? 4 : 2;

  struct Shared {
    Tile matrix[kWidth][kWidth];
    Tile rows[kWidth];
    Tile scratch;
    WarpMaxAbs peaks;
    Barrier full;
  };

  Depot depot;

  CW_DEVICE static int slice() { return block_index() % kWidth; }

  CW_DEVICE Spot find_block(int heads) const {
    const int work = block_index() / kWidth;
    return Spot::of_block(depot.sequences, work / heads, work % heads);
  }

  /// This block's rows of a matrix.
  CW_DEVICE static Piece* own_slice(Piece* matrix) {
    return matrix + slice() * kWidth * kTilePieces;
  }
};

/// Moves the queries to their block's start, or the keys to its end. The product that a tile needs
/// comes to meet it from there, so it travels the other way. (P18)
template <Way kWay, int kWidth>
struct Chain : BlockKernel<kWidth> {
  using Base = BlockKernel<kWidth>;
  using Base::depot;
  static constexpr bool kQueries = kWay == Way::left;

  CW_DEVICE void run(Base::Shared& shared) const {
    const Spot block = Base::find_block(kQueries ? depot.query_heads() : depot.key_heads);
    if (!block.exists() || (kQueries && block.tile == 0)) return;
    const int key_head = kQueries ? block.head / depot.group : block.head;
    const Frames& frames = kQueries ? depot.queries : depot.keys;
    Accumulator start[kWidth];
    Held x[kWidth];
    identity_rows(start, Base::slice());
    narrow_rows(x, start);

    SerialProducer loader(shared.full);
    for (int step = 0; step < block.tiles_left(); ++step) {
      const int number = block.number() + (kQueries ? step : block.tiles_left() - 1 - step);
      loader.start([&](auto&& full) {
        fetch(shared.matrix, depot.tile_matrices.at(key_head, number), full);
        fetch(shared.rows, frames.of_tile.at(block.head, number), full);
      });
      if (kQueries && block.head % depot.group == 0) {
        shelve(Base::own_slice(depot.prefixes.at(key_head, number)), x, shared.scratch);
        sync_group();  // The scratch is free.
      }
      loader.wait();
      store(transposed(shared.scratch), narrow<fp16>(row_products(x, shared.rows)));
      sync_group();
      shelve(frames.of_block.at(block.head, number) + Base::slice() * kTilePieces, shared.scratch);
      carry<kQueries ? Way::right : Way::left>(x, shared.matrix);
    }
    if (kQueries) return;
    shelve(Base::own_slice(depot.block_matrices.at(key_head, block.block_number())), x,
           shared.scratch);
  }
};

/// The backward pass of the queries' chain, which also makes the block's matrix. It hands the
/// gradients of that matrix and of the queries at the block's start to the tiles' matrices. (P19)
template <int kWidth>
struct Fold : BlockKernel<kWidth> {
  using Base = BlockKernel<kWidth>;
  using Base::depot;

  int only_slice;  ///< -1 for all.

  CW_DEVICE void run(Base::Shared& shared) const {
    if (only_slice >= 0 && Base::slice() != only_slice) return;
    const Spot block = Base::find_block(depot.key_heads);
    if (!block.exists() || block.tile == 0) return;  // Nothing crosses the first block.
    Accumulator dx[kWidth];
    const Sums of_block = depot.d_block_matrices.at(block.head, block.block_number());
    unrolled<kWidth>([&](int c) { dx[c] = of_block.get_tile(Base::slice() * kWidth + c); });

    SerialProducer loader(shared.full);
    for (int number = block.number() + block.tiles_left() - 1;; --number) {
      loader.load([&](auto&& full) {
        fetch(shared.matrix, depot.tile_matrices.at(block.head, number), full);
        fetch(shared.rows, Base::own_slice(depot.prefixes.at(block.head, number)), full);
      });
      Held d_arrived[kWidth];
      const float unit = unit_of(group_max_abs(own_max_abs(dx), shared.peaks));
      narrow_rows(d_arrived, dx, per(unit));
      add_matrix_gradient(depot.d_tile_matrices.at(block.head, number), shared.rows, d_arrived,
                          unit, shared.scratch);
      if (number == block.number()) return;
      times_matrix<Way::left>(dx, d_arrived, shared.matrix);
      unrolled<kWidth>([&](int c) { dx[c] = unit * dx[c]; });

      for (int head = block.head * depot.group; head < (block.head + 1) * depot.group; ++head) {
        const float term_unit = *depot.d_block_units.at(head, number);
        loader.load([&](auto&& full) {
          const Piece* const d_queries = depot.d_queries.of_block.at(head, number);
          fetch(shared.scratch, d_queries + Base::slice() * kTilePieces, full);
          fetch(shared.rows, depot.queries.of_tile.at(head, number), full);
        });
        unrolled<kWidth>([&](int c) {
          dx[c] = dx[c] + term_unit * product(transposed(shared.scratch), shared.rows[c]);
        });
      }
    }
  }
};

/// Carries a tile's keys on, from their block's end to their sequence's.
template <int kWidth>
struct KeyCache : BlockKernel<kWidth> {
  using Base = BlockKernel<kWidth>;
  using Base::depot;

  FloatTiles cache;

  CW_DEVICE void run(Base::Shared& shared) const {
    const Spot spot = Spot::of_tile(depot.sequences, block_index() / depot.key_heads,
                                    block_index() % depot.key_heads);
    if (!spot.exists()) return;
    SerialProducer loader(shared.full);
    loader.load([&](auto&& full) {
      fetch(shared.rows, depot.keys.of_block.at(spot.head, spot.number()), full);
    });
    Held x[kWidth];
    load_rows(x, shared.rows);
    for (int b = spot.tile / kBlockTiles + 1; b * kBlockTiles < spot.strip.tiles; ++b) {
      loader.load([&](auto&& full) {
        fetch(shared.matrix, depot.block_matrices.at(spot.head, spot.strip.first_block + b), full);
      });
      carry<Way::right>(x, shared.matrix);
    }
    const Pair units =
        own_rows(depot.key_notes.at(spot.head * depot.group, spot.number())->units.of_row);
    unrolled<kWidth>([&](int c) { cache.write(spot.rows(), spot.head, c, units * widen(x[c])); });
  }
};

}  // namespace

void chain_tiles(const Depot& depot, Way way, void* stream) {
  with_width(depot, [&]<int kWidth>() {
    const int blocks = depot.blocks * depot.key_heads * kWidth;
    way == Way::left ? launch(Chain<Way::left, kWidth>{{depot}}, blocks * depot.group, stream)
                     : launch(Chain<Way::right, kWidth>{{depot}}, blocks, stream);
  });
}

void fold_blocks(const Call& call, const Depot& depot, void* stream) {
  with_width(depot, [&]<int kWidth>() {
    const int blocks = depot.blocks * depot.key_heads * kWidth;
    if (!call.options.deterministic) return launch(Fold<kWidth>{{depot}, -1}, blocks, stream);
    // The slices add to the same sums, so they go in order.
    for (int slice = 0; slice < kWidth; ++slice)
      launch(Fold<kWidth>{{depot}, slice}, blocks, stream);
  });
}

void write_key_cache(const Call& call, const Depot& depot, void* stream) {
  if (!call.k_cache.data) return;
  with_width(depot, [&]<int kWidth>() {
    launch(KeyCache<kWidth>{{depot}, FloatTiles(call.k_cache)}, depot.tiles * depot.key_heads,
           stream);
  });
}

}  // namespace chunkwise::kernels::path::CW_RUNG
