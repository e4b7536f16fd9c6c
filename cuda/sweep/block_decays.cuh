// The decays between a chunk's tokens, with few exponentials. A warp holds 16 rows of a tile. If
// token r is the last before those, then for each earlier column j
//
//     D_ij = exp(G_i - G_r) exp(G_r - G_j),
//
// and neither factor exceeds 1, whatever the gate. The first joins the row's scale, and the second
// is found once for all threads. Only the block on the diagonal needs an exponential for each
// entry.
#pragma once

#include "cuda/sweep/chunk_decays.cuh"
#include "cuda/tile/blocks.cuh"

namespace chunkwise::kernels {

/// In shared memory: the second factor, for the 16 w columns before the rows of each warp w.
class ColumnDecays {
 public:
  /// The warp that has set `decays` calls this.
  CW_DEVICE void set(const ChunkDecays& decays) {
    sync_warp();
    const Pair G = decays.G.pairs[lane()];
#pragma unroll
    for (int warp = 1; warp < 4; ++warp) {
      const float G_r = decays.G[16 * warp - 1];
      if (lane() >= 8 * warp) continue;
      pairs_[first_pair(warp) + lane()] = {fast_exp2(G_r - G.first), fast_exp2(G_r - G.second)};
    }
  }

  /// For a thread's elements 4 c and 4 c + 1. Past the warp's columns it is some other number.
  CW_DEVICE Pair at(int warp, int c) const { return pairs_[first_pair(warp) + 4 * c + lane() % 4]; }

 private:
  CW_DEVICE static int first_pair(int warp) { return 4 * warp * (warp - 1); }

  Pair pairs_[8 + 16 + 24];
};

/// lower(D * tile), in two steps. The constructor needs no tile, so it can overlap the
/// product that finds it.
class BlockDecays {
 public:
  CW_DEVICE BlockDecays(const ChunkDecays& decays, const ColumnDecays& columns)
      : warp_(warp_role()) {
    const int warp = warp_in_group();  // The loads need not wait for the shuffle of warp_role().
    const float G_i[] = {decays.G.at_row(0), decays.G.at_row(2)};
    const float G_r = decays.G[larger(16 * warp - 1, 0)];
    const Pair G_j[] = {decays.G.pairs[8 * warp + lane() % 4],
                        decays.G.pairs[8 * warp + 4 + lane() % 4]};
    unrolled<6>([&](int c) { of_column_[c] = columns.at(warp, c); });
    of_row_ = {fast_exp2(G_i[0] - G_r), fast_exp2(G_i[1] - G_r)};
    unrolled<8>([&](int e) {
      const float exponent = G_i[e / 2 % 2] - (e % 2 == 0 ? G_j[e / 4].first : G_j[e / 4].second);
      on_diagonal_[e] = fast_exp2(exponent);
    });
  }

  /// The same, with each of this thread's two rows scaled.
  CW_DEVICE BlockDecays times(Pair scales) const {
    BlockDecays scaled = *this;
    scaled.of_row_ = scales * of_row_;
    unrolled<8>(
        [&](int e) { scaled.on_diagonal_[e] *= e / 2 % 2 == 0 ? scales.first : scales.second; });
    return scaled;
  }

  /// What lies above the diagonal is dropped, even if it is not finite.
  CW_DEVICE void apply_to(Accumulator& tile, bool with_diagonal = true) const {
    const int reach = lane() / 4 - column_of(0) - (with_diagonal ? 0 : 1);
    unrolled<4>([&](int j) {
      float* const block = &tile.x[8 * j];
      if (j < 3 && j < warp_) {
        apply_left_of_diagonal(tile, j);
      } else {
        unrolled<8>([&](int e) {
          const bool is_kept = e / 2 != 2 && j == warp_ && (e / 2 == 1 || e % 2 <= reach);
          block[e] = is_kept ? on_diagonal_[e] * block[e] : 0.0f;
        });
      }
    });
  }

  /// For block j of the warp's rows. If it is not left of the diagonal, it is left with any
  /// numbers.
  CW_DEVICE void apply_left_of_diagonal(Accumulator& tile, int j) const {
    unrolled<8>([&](int e) {
      const Pair columns = of_column_[2 * j + e / 4];
      tile.x[8 * j + e] *= e % 2 == 0 ? columns.first : columns.second;
      tile.x[8 * j + e] *= e / 2 % 2 == 0 ? of_row_.first : of_row_.second;
    });
  }

  /// For the warp's diagonal block. Above the diagonal the result may overflow.
  CW_DEVICE BlockSum applied_on_diagonal(BlockSum block) const {
    unrolled<8>([&](int e) { block.x[e] *= on_diagonal_[e]; });
    return block;
  }

 private:
  int warp_;
  Pair of_row_{};
  Pair of_column_[6]{};
  float on_diagonal_[8]{};
};

}  // namespace chunkwise::kernels
