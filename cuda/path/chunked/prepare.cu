// Preprocesses each tile on its own. With Tb = (I + diag(beta) strict_lower(W W'))^-1 diag(beta):
//
//     the keys at its end        K - E' W          E = Tb slow(W K')
//     the queries at its start   Q - X Tb W        X = low(Q W')
//     its own logits             Q K' - X E
//     its matrix                 I - W' Tb W                            (P8), (P9)
//
// It also writes the tile's row statistics.
#include <cmath>

#include "cuda/path/chunked/steps.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

/// The unit in which a row is stored: 1 if its max-abs is ordinary, and otherwise that of its
/// max-abs.
CW_DEVICE Pair storage_units(Pair max_abs_units, float largest_ordinary) {
  constexpr float kSmallestOrdinary = 0x1p-7f;
  const auto choose = [&](float max_abs) {
    const float unit = unit_of(std::abs(max_abs));
    const bool ordinary = kSmallestOrdinary <= unit && unit <= largest_ordinary;
    return ordinary || unit == kSmallestUnit ? 1.0f : unit;
  };
  return {choose(max_abs_units.first), choose(max_abs_units.second)};
}

template <class T, int kWidth>
struct PrepareTile : TileKernel {
  static constexpr int kBlocksPerSm = kWidth == 1 ? 4 : 3;
  static constexpr float kLargestOrdinaryKey = 16;
  static constexpr float kLargestOrdinaryQuery = 4;  ///< With the scale.

  struct Shared {
    Tile W[kWidth], K[kWidth], Q[kWidth];
    Tile inverse[2];  ///< T, as a sum of two terms: see tile/inverse.cuh.
    Tile minus_Et;
    Vector beta, key_units;
    SplitGateSum gates[kTile];
    Barrier full;
  };

  CW_DEVICE void run(Shared& shared) const {
    const TileCoord coord = find_coord();
    if (!coord.exists()) return;
    const int first_head = coord.head * workspace.group;
    SerialProducer producer(shared.full);
    producer.start([&](auto&& full) {
      k.load(shared.K, coord.rows(), coord.head, 0, full);
      q.load(shared.Q, coord.rows(), first_head, 0, full);
    });

    const Steps steps = read_steps(shared.W, shared.beta, coord);
    invert_lower(shared.inverse, shared.beta * steps.N, steps.diagonal);  // (P7)
    publish();
    for (int r = 0; r < kWidth; ++r) find_matrix(shared, coord, r);
    producer.wait();
    const Pair key_units = move_keys(shared, coord);
    publish();  // K, its units and E are complete.

    for (int head = first_head; head < first_head + workspace.group; ++head) {
      if (head > first_head) {
        producer.start([&](auto&& full) { q.load(shared.Q, coord.rows(), head, 0, full); });
      }
      workspace.key_stats.at(head, coord.number())->units.set(key_units);
      if (thread_index() < kTile) write_gate_stats(shared, coord, head);
      if (workspace.gated) sync_group();  // The gates are complete.
      if (head > first_head) producer.wait();
      move_queries(shared, coord, head);
    }
  }

  /// -left T, or -left T'.
  template <bool kTransposed = false>
  CW_DEVICE static Accumulator minus_solved(const auto& left, const Shared& shared) {
    Accumulator sum;
    unrolled<2>([&](int t) {
      if constexpr (kTransposed) {
        multiply(sum, left, transposed(shared.inverse[t]), /*add=*/t > 0);
      } else {
        multiply(sum, left, shared.inverse[t], /*add=*/t > 0);
      }
    });
    wait_for(sum);
    return -1 * sum;
  }

  /// Writes diag(factors) (rows + weights W) to a tile buffer.
  CW_DEVICE static void write_moved(Piece* images, Pair factors, const HalfOperand (&rows)[kWidth],
                                    const HalfOperand& weights, Shared& shared, Tile& scratch) {
    unrolled<kWidth>([&](int c) {
      Accumulator moved = widen(rows[c]);
      multiply_add(moved, weights, shared.W[c]);
      wait_for(moved);
      store_image(images + c * kTilePieces, narrow<fp16>(factors * moved), scratch);
    });
  }

  /// Rows 64 r to 64 r + 63 of the tile's matrix: rows of the identity, moved like queries that
  /// come after the whole tile.
  CW_DEVICE void find_matrix(Shared& shared, const TileCoord& coord, int r) const {
    Accumulator exact[kWidth];
    HalfOperand rows[kWidth];
    identity_rows(exact, r);
    narrow_rows(rows, exact);
    const HalfOperand weights =
        narrow<fp16>(minus_solved(transposed(shared.W[r]), shared) * shared.beta);
    Piece* const matrix = workspace.tile_matrices.at(coord.head, coord.number());
    write_moved(matrix + r * kWidth * kTilePieces, {1, 1}, rows, weights, shared, shared.minus_Et);
  }

  /// Moves the keys to the tile's end. Returns the units in which they are stored.
  CW_DEVICE Pair move_keys(Shared& shared, const TileCoord& coord) const {
    const auto K = read_rows<T>(shared.K);
    store_rows(shared.K, K.rows);
    store_own_rows(shared.key_units, K.units);
    const HalfOperand Yt_beta =
        narrow<fp16>(strict_upper(row_products(K.rows, shared.W)) * shared.beta);
    const HalfOperand minus_Et = narrow<fp16>(minus_solved</*kTransposed=*/true>(Yt_beta, shared));
    const Pair units = storage_units(K.units, kLargestOrdinaryKey);
    write_moved(workspace.keys.of_tile.at(coord.head, coord.number()), K.units * per(units), K.rows,
                minus_Et, shared, shared.minus_Et);
    store(shared.minus_Et, minus_Et);
    return units;
  }

  /// A thread takes a token. Those past the sequence's end add nothing to the sums.
  CW_DEVICE void write_gate_stats(Shared& shared, const TileCoord& coord, int head) const {
    const ChunkRows rows = coord.rows();
    const auto sum_at = [&](int row) {
      if (!workspace.gated || (row < 0 && coord.tile == 0)) return GateSum{};
      return workspace.gates.at(rows.batch, rows.first + smaller(row, rows.count - 1), head);
    };
    const int t = thread_index();
    const GateSum start = sum_at(-1);
    const GateSum own = sum_at(t);
    const GateSum end = sum_at(kTile - 1);
    KeyStats& keys = *workspace.key_stats.at(head, coord.number());
    QueryStats& queries = *workspace.query_stats.at(head, coord.number());
    shared.gates[t] = SplitGateSum::of(own);
    keys.gate_to_end[t] = end.since(own);
    queries.gate_from_start[t] = own.since(start);
    if (t > 0) return;
    keys.end = SplitGateSum::of(end);
    queries.start = SplitGateSum::of(start);
  }

  CW_DEVICE void move_queries(Shared& shared, const TileCoord& coord, int head) const {
    QueryStats& stats = *workspace.query_stats.at(head, coord.number());
    Tile& scratch = shared.Q[0];
    const auto Q = read_rows<T>(shared.Q);
    const Pair scales = workspace.scale_to_base_two() * Q.units;
    const HalfOperand X = narrow<fp16>(lower(row_products(Q.rows, shared.W)));
    Accumulator A;
    multiply_rows(A, Q.rows, shared.K);
    multiply_add(A, X, transposed(shared.minus_Et));
    wait_for(A);
    const Accumulator logits = logits_minus_max(scales * (A * shared.key_units), shared, stats);
    store_image(workspace.logits.at(head, coord.number()), narrow<fp16>(logits), scratch);

    const HalfOperand minus_F = narrow<fp16>(minus_solved(X, shared) * shared.beta);
    const Pair units = storage_units(scales, kLargestOrdinaryQuery);
    stats.units.set(units);
    write_moved(workspace.queries.of_tile.at(head, coord.number()), scales * per(units), Q.rows,
                minus_F, shared, scratch);
  }

  /// Adds the gate, masks, and subtracts each row's maximum. In float16 the logits that matter then
  /// keep their digits, however large they were.
  CW_DEVICE Accumulator logits_minus_max(Accumulator logits, const Shared& shared,
                                         QueryStats& stats) const {
    if (workspace.gated) {
      for_each_element([&](int i) {
        logits.x[i] += shared.gates[row_of(i)].since(shared.gates[column_of(i)]);  // (P10)
      });
    }
    logits = lower(logits, /*with_diagonal=*/true, -INFINITY);
    const Pair row_max = row_maxima(logits);
    store_own_rows(stats.own_max, row_max);
    return logits - row_max;
  }
};

}  // namespace

void prepare_tiles(const Call& call, const Workspace& workspace, void* stream) {
  with_shape(call, workspace, [&]<class T, int kWidth>() {
    launch(PrepareTile<T, kWidth>{TileKernel::of(call, workspace)},
           workspace.tiles * workspace.key_heads, stream);
  });
}

}  // namespace chunkwise::kernels::path::CW_RUNG
