// All that happens inside a tile. With Tb = (I + diag(beta) slow(W W'))^-1 diag(beta):
//
//     the keys at its end        K - E' W          E = Tb slow(W K')
//     the queries at its start   Q - X Tb W        X = low(Q W')
//     its own logits             Q K' - X E
//     its matrix                 I - W' Tb W                            (P8), (P9)
//
// It also writes the tile's notes.
#include <cmath>

#include "cuda/path/chunked/steps.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

/// The unit in which a row travels: 1 if its peak is ordinary, and otherwise that of its peak.
CW_DEVICE Pair travel_units(Pair peak_units, float largest_ordinary) {
  constexpr float kSmallestOrdinary = 0x1p-7f;
  const auto choose = [&](float peak) {
    const float unit = unit_of(std::abs(peak));
    const bool ordinary = kSmallestOrdinary <= unit && unit <= largest_ordinary;
    return ordinary || unit == kSmallestUnit ? 1.0f : unit;
  };
  return {choose(peak_units.first), choose(peak_units.second)};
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
    GateSum gates[kTile];
    Barrier full;
  };

  CW_DEVICE void run(Shared& shared) const {
    const Spot spot = find_spot();
    if (!spot.exists()) return;
    const int first_head = spot.head * depot.group;
    SerialProducer loader(shared.full);
    loader.start([&](auto&& full) {
      k.load(shared.K, spot.rows(), spot.head, 0, full);
      q.load(shared.Q, spot.rows(), first_head, 0, full);
    });

    const Steps steps = read_steps(shared.W, shared.beta, spot);
    invert_lower(shared.inverse, shared.beta * steps.N, steps.diagonal);  // (P7)
    publish();
    for (int r = 0; r < kWidth; ++r) find_matrix(shared, spot, r);
    loader.wait();
    const Pair key_units = move_keys(shared, spot);
    publish();  // K, its units and E are complete.

    for (int head = first_head; head < first_head + depot.group; ++head) {
      if (head > first_head) {
        loader.start([&](auto&& full) { q.load(shared.Q, spot.rows(), head, 0, full); });
      }
      depot.key_notes.at(head, spot.number())->units.set(key_units);
      if (thread_index() < kTile) note_gates(shared, spot, head);
      if (depot.gated) sync_group();  // The gates are complete.
      if (head > first_head) loader.wait();
      move_queries(shared, spot, head);
    }
  }

  /// -left T, or -left T'.
  template <bool kTransposed = false>
  CW_DEVICE static Accumulator minus_solved(const auto& left, const Shared& shared) {
    Accumulator sum;
    unrolled<2>([&](int t) {
      if constexpr (kTransposed) {
        multiply(sum, left, transposed(shared.inverse[t]), t > 0);
      } else {
        multiply(sum, left, shared.inverse[t], t > 0);
      }
    });
    wait_for(sum);
    return -1 * sum;
  }

  /// Shelves factors (rows + weights W).
  CW_DEVICE static void step(Piece* images, Pair factors, const Held (&rows)[kWidth],
                             const Held& weights, Shared& shared, Tile& scratch) {
    unrolled<kWidth>([&](int c) {
      Accumulator moved = widen(rows[c]);
      multiply_add(moved, weights, shared.W[c]);
      wait_for(moved);
      shelve(images + c * kTilePieces, narrow<fp16>(factors * moved), scratch);
    });
  }

  /// The rows of the identity, moved like queries that come after the whole tile.
  CW_DEVICE void find_matrix(Shared& shared, const Spot& spot, int r) const {
    Accumulator exact[kWidth];
    Held rows[kWidth];
    identity_rows(exact, r);
    narrow_rows(rows, exact);
    const Held weights = narrow<fp16>(minus_solved(transposed(shared.W[r]), shared) * shared.beta);
    Piece* const matrix = depot.tile_matrices.at(spot.head, spot.number());
    step(matrix + r * kWidth * kTilePieces, {1, 1}, rows, weights, shared, shared.minus_Et);
  }

  /// Returns the units in which they travel.
  CW_DEVICE Pair move_keys(Shared& shared, const Spot& spot) const {
    const auto K = read_rows<T>(shared.K);
    store_rows(shared.K, K.rows);
    store_own_rows(shared.key_units, K.units);
    const Held Yt_beta = narrow<fp16>(strict_upper(row_products(K.rows, shared.W)) * shared.beta);
    const Held minus_Et = narrow<fp16>(minus_solved</*kTransposed=*/true>(Yt_beta, shared));
    const Pair units = travel_units(K.units, kLargestOrdinaryKey);
    step(depot.keys.of_tile.at(spot.head, spot.number()), K.units * per(units), K.rows, minus_Et,
         shared, shared.minus_Et);
    store(shared.minus_Et, minus_Et);
    return units;
  }

  /// A thread takes a token. Those past the sequence's end add nothing to the sums.
  CW_DEVICE void note_gates(Shared& shared, const Spot& spot, int head) const {
    const ChunkRows rows = spot.rows();
    const auto sum_at = [&](int row) {
      if (!depot.gated || (row < 0 && spot.tile == 0)) return GateSum{};
      return depot.gates.at(rows.batch, rows.first + smaller(row, rows.count - 1), head);
    };
    const int t = thread_index();
    const GateSum start = sum_at(-1);
    const GateSum own = sum_at(t);
    const GateSum end = sum_at(kTile - 1);
    KeyNotes& keys = *depot.key_notes.at(head, spot.number());
    QueryNotes& queries = *depot.query_notes.at(head, spot.number());
    shared.gates[t] = own;
    keys.gate_to_end[t] = end.since(own);
    queries.gate_from_start[t] = own.since(start);
    if (t > 0) return;
    keys.end = end;
    queries.start = start;
  }

  CW_DEVICE void move_queries(Shared& shared, const Spot& spot, int head) const {
    QueryNotes& notes = *depot.query_notes.at(head, spot.number());
    Tile& scratch = shared.Q[0];
    const auto Q = read_rows<T>(shared.Q);
    const Pair scales = depot.scale_to_base_two() * Q.units;
    const Held X = narrow<fp16>(lower(row_products(Q.rows, shared.W)));
    Accumulator A;
    multiply_rows(A, Q.rows, shared.K);
    multiply_add(A, X, transposed(shared.minus_Et));
    wait_for(A);
    const Accumulator logits = logits_below_peak(scales * (A * shared.key_units), shared, notes);
    shelve(depot.logits.at(head, spot.number()), narrow<fp16>(logits), scratch);

    const Held minus_F = narrow<fp16>(minus_solved(X, shared) * shared.beta);
    const Pair units = travel_units(scales, kLargestOrdinaryQuery);
    notes.units.set(units);
    step(depot.queries.of_tile.at(head, spot.number()), scales * per(units), Q.rows, minus_F,
         shared, scratch);
  }

  /// Adds the gate, masks, and takes each row's largest logit from it. In float16 the logits that
  /// matter then keep their digits, however large they were.
  CW_DEVICE Accumulator logits_below_peak(Accumulator logits, const Shared& shared,
                                          QueryNotes& notes) const {
    if (depot.gated) {
      for_each_element([&](int i) {
        logits.x[i] += shared.gates[row_of(i)].since(shared.gates[column_of(i)]);  // (P10)
      });
    }
    logits = lower(logits, /*with_diagonal=*/true, -INFINITY);
    const Pair peaks = row_maxima(logits);
    store_own_rows(notes.own_peak, peaks);
    return logits - peaks;
  }
};

}  // namespace

void prepare_tiles(const Call& call, const Depot& depot, void* stream) {
  with_shape(call, depot, [&]<class T, int kWidth>() {
    launch(PrepareTile<T, kWidth>{TileKernel::of(call, depot)}, depot.tiles * depot.key_heads,
           stream);
  });
}

}  // namespace chunkwise::kernels::path::CW_RUNG
