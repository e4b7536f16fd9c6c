// Takes the values' mean out of the state from which dq is read. (B14)
//
// After t tokens the state holds t times that mean, and what dq owes to it cancels against what it
// owes to z. The rest grows only as sqrt(t), so a rounded copy of the state would lose more and
// more of it. The carrier therefore holds S - u c', where u is the state's extra column and the
// centre c is the mean of the values so far. Any c gives the same dq but for rounding, so it may
// lag.
#pragma once

#include "cuda/based/chunked/state.cuh"
#include "cuda/io/tensors.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

/// The centre c, in shared memory. It works on a state with a row for each feature.
class Centre {
 public:
  /// With 16 the sweep is 2% faster, and dq is twice as far off where the mean changes.
  static constexpr int kChunksBetweenMoves = 4;

  /// Centres the first state, whose extra column is `column`. The unused kCentreSlot gets a u of
  /// -1, which makes its row c itself: the product that reads the state then also finds dO'c.
  CW_DEVICE void start(Carried& S, const State& column, int K) {
    unrolled<kFeatureTiles>([&](int p) {
      const auto u = [&](int slot) {
        return slot == kCentreSlot ? -1.0f : column.get(state_row(slot, K), 0);
      };
      S.sums[p] = {u(kTile * p + row_of(0)), u(kTile * p + row_of(2))};
    });
    if (warp_in_group() == 0) c_.pairs[lane()] = {};
    move_to_mean(S);
  }

  /// Subtracts u c' for the chunk that was last added, whose keys' features are Y.
  template <class T>
  CW_DEVICE void subtract(Carried& S, const FeatureTiles<T>& Y) const {
    const auto from_tile = [&](int p, Pair u) {
      subtract_outer(S.tiles[p], u, c_);
      S.sums[p] = S.sums[p] + S.unit * u;
    };
    FeatureSums sums[2];  // Double-buffered, so that one product runs while the other is read.
    sums[0].start(Y, 0);
    sums[1].start(Y, 1);
    const Pair first = sums[0].finish<1>(S.unit);
    sums[0].start(Y, 2);
    from_tile(0, first);
    from_tile(1, sums[1].finish<1>(S.unit));
    from_tile(2, sums[0].finish(S.unit));
  }

  /// Moves c to the mean of the values so far. The constant feature's row of the state is the sum
  /// of v - c, and its u counts the tokens.
  CW_DEVICE void move_to_mean(Carried& S) {
    constexpr int kTileOfConstant = kConstantSlot / kTile;
    sync_group();  // No warp still reads c or the last shift.
    if (row_of(2) == kConstantSlot % kTile) {
      const float count = S.sums[kTileOfConstant].second;
      const float factor = count >= 1 ? S.unit * fast_reciprocal(count) : 0.0f;
      unrolled<8>([&](int j) {
        const float* const row = &S.tiles[kTileOfConstant].x[4 * j + 2];
        const int at = 4 * j + lane() % 4;
        shift_.pairs[at] = factor * Pair{row[0], row[1]};
        c_.pairs[at] = c_.pairs[at] + shift_.pairs[at];
      });
    }
    sync_group();  // The shift is complete.
    unrolled<kFeatureTiles>(
        [&](int p) { subtract_outer(S.tiles[p], per(S.unit) * S.sums[p], shift_); });
  }

 private:
  /// tile -= rows columns'
  CW_DEVICE static void subtract_outer(Accumulator& tile, Pair rows, const Vector& columns) {
    for_each_element([&](int i) {
      tile.x[i] -= (i / 2 % 2 == 0 ? rows.first : rows.second) * columns.at_column(i);
    });
  }

  Vector c_, shift_;
};

}  // namespace chunkwise::kernels::based::CW_RUNG
