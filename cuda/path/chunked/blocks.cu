// Combines the tiles of a block (P18), and takes the gradients back to the tiles (P19). Multiplying
// the identity by the tiles' matrices in turn gives their running products. The rows of a product
// are independent, so each warpgroup computes 64 of them: its slice.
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
    WarpMaxAbs warp_max_abs;
    Barrier full;
  };

  Workspace workspace;

  CW_DEVICE static int slice() { return block_index() % kWidth; }

  CW_DEVICE TileCoord find_block(int heads) const {
    const int work = block_index() / kWidth;
    return TileCoord::of_block(workspace.sequences, work / heads, work % heads);
  }

  /// This warpgroup's 64 rows of a K x K matrix.
  CW_DEVICE static Piece* own_slice(Piece* matrix) {
    return matrix + slice() * kWidth * kTilePieces;
  }
};

/// Moves the queries to their block's start, or the keys to its end. A tile needs the product of
/// the matrices between itself and that edge, so the scan starts at the edge and runs against
/// kDirection. (P18)
template <Direction kDirection, int kWidth>
struct Chain : BlockKernel<kWidth> {
  using Base = BlockKernel<kWidth>;
  using Base::workspace;
  static constexpr bool kQueries = kDirection == Direction::left;

  CW_DEVICE void run(Base::Shared& shared) const {
    const TileCoord block =
        Base::find_block(kQueries ? workspace.query_heads() : workspace.key_heads);
    if (!block.exists() || (kQueries && block.tile == 0)) return;
    const int key_head = kQueries ? block.head / workspace.group : block.head;
    const MovedVectors& moved = kQueries ? workspace.queries : workspace.keys;
    Accumulator start[kWidth];
    HalfOperand x[kWidth];
    identity_rows(start, Base::slice());
    narrow_rows(x, start);

    SerialProducer producer(shared.full);
    for (int step = 0; step < block.tiles_left(); ++step) {
      const int number = block.number() + (kQueries ? step : block.tiles_left() - 1 - step);
      producer.start([&](auto&& full) {
        fetch(shared.matrix, workspace.tile_matrices.at(key_head, number), full);
        fetch(shared.rows, moved.of_tile.at(block.head, number), full);
      });
      if (kQueries && block.head % workspace.group == 0) {
        store_image(Base::own_slice(workspace.prefixes.at(key_head, number)), x, shared.scratch);
        sync_group();  // The scratch is free.
      }
      producer.wait();
      store(transposed(shared.scratch), narrow<fp16>(row_products(x, shared.rows)));
      sync_group();
      store_image(moved.of_block.at(block.head, number) + Base::slice() * kTilePieces,
                  shared.scratch);
      carry<kQueries ? Direction::right : Direction::left>(x, shared.matrix);
    }
    if (kQueries) return;
    store_image(Base::own_slice(workspace.block_matrices.at(key_head, block.block_number())), x,
                shared.scratch);
  }
};

/// The backward pass of the queries' Chain. It takes the gradients of the block's matrix and of the
/// queries at the block's start, and adds to the gradients of the tiles' matrices. (P19)
template <int kWidth>
struct Fold : BlockKernel<kWidth> {
  using Base = BlockKernel<kWidth>;
  using Base::workspace;

  int only_slice;  ///< The slice that this launch computes, or -1 for all.

  CW_DEVICE void run(Base::Shared& shared) const {
    if (only_slice >= 0 && Base::slice() != only_slice) return;
    const TileCoord block = Base::find_block(workspace.key_heads);
    if (!block.exists() || block.tile == 0) return;  // Nothing crosses the first block.
    Accumulator dx[kWidth];
    const Sums of_block = workspace.d_block_matrices.at(block.head, block.block_number());
    unrolled<kWidth>([&](int c) { dx[c] = of_block.get_tile(Base::slice() * kWidth + c); });

    SerialProducer producer(shared.full);
    for (int number = block.number() + block.tiles_left() - 1;; --number) {
      producer.load([&](auto&& full) {
        fetch(shared.matrix, workspace.tile_matrices.at(block.head, number), full);
        fetch(shared.rows, Base::own_slice(workspace.prefixes.at(block.head, number)), full);
      });
      HalfOperand d_arrived[kWidth];
      const float unit = unit_of(group_max_abs(own_max_abs(dx), shared.warp_max_abs));
      narrow_rows(d_arrived, dx, per(unit));
      add_matrix_gradient(workspace.d_tile_matrices.at(block.head, number), shared.rows, d_arrived,
                          unit, shared.scratch);
      if (number == block.number()) return;
      times_matrix<Direction::left>(dx, d_arrived, shared.matrix);
      unrolled<kWidth>([&](int c) { dx[c] = unit * dx[c]; });

      for (int head = block.head * workspace.group; head < (block.head + 1) * workspace.group;
           ++head) {
        const float term_unit = *workspace.d_block_units.at(head, number);
        producer.load([&](auto&& full) {
          const Piece* const d_queries = workspace.d_queries.of_block.at(head, number);
          fetch(shared.scratch, d_queries + Base::slice() * kTilePieces, full);
          fetch(shared.rows, workspace.queries.of_tile.at(head, number), full);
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
  using Base::workspace;

  FloatTiles cache;

  CW_DEVICE void run(Base::Shared& shared) const {
    const TileCoord coord =
        TileCoord::of_tile(workspace.sequences, block_index() / workspace.key_heads,
                           block_index() % workspace.key_heads);
    if (!coord.exists()) return;
    SerialProducer producer(shared.full);
    producer.load([&](auto&& full) {
      fetch(shared.rows, workspace.keys.of_block.at(coord.head, coord.number()), full);
    });
    HalfOperand x[kWidth];
    load_rows(x, shared.rows);
    for (int b = coord.tile / kBlockTiles + 1; b * kBlockTiles < coord.sequence.tiles; ++b) {
      producer.load([&](auto&& full) {
        fetch(shared.matrix,
              workspace.block_matrices.at(coord.head, coord.sequence.first_block + b), full);
      });
      carry<Direction::right>(x, shared.matrix);
    }
    const Pair units = own_rows(
        workspace.key_stats.at(coord.head * workspace.group, coord.number())->units.of_row);
    unrolled<kWidth>([&](int c) { cache.write(coord.rows(), coord.head, c, units * widen(x[c])); });
  }
};

}  // namespace

void chain_tiles(const Workspace& workspace, Direction direction, void* stream) {
  with_width(workspace, [&]<int kWidth>() {
    const int blocks = workspace.blocks * workspace.key_heads * kWidth;
    direction == Direction::left
        ? launch(Chain<Direction::left, kWidth>{{workspace}}, blocks * workspace.group, stream)
        : launch(Chain<Direction::right, kWidth>{{workspace}}, blocks, stream);
  });
}

void fold_blocks(const Call& call, const Workspace& workspace, void* stream) {
  with_width(workspace, [&]<int kWidth>() {
    const int blocks = workspace.blocks * workspace.key_heads * kWidth;
    if (!call.options.deterministic)
      return launch(Fold<kWidth>{{workspace}, /*only_slice=*/-1}, blocks, stream);
    // The slices add to the same sums, so they go in order.
    for (int slice = 0; slice < kWidth; ++slice)
      launch(Fold<kWidth>{{workspace}, slice}, blocks, stream);
  });
}

void write_key_cache(const Call& call, const Workspace& workspace, void* stream) {
  if (!call.k_cache.data) return;
  with_width(workspace, [&]<int kWidth>() {
    launch(KeyCache<kWidth>{{workspace}, FloatTiles(call.k_cache)},
           workspace.tiles * workspace.key_heads, stream);
  });
}

}  // namespace chunkwise::kernels::path::CW_RUNG
