// The decays within one chunk, where each token has its own g, and the gradient of that g. The
// letters and labels are those of docs/delta-rule.md.
#pragma once

#include "cuda/sweep/decay.cuh"
#include "cuda/tile/sums.cuh"

namespace chunkwise::kernels {

/// In shared memory. Tokens past the sequence's end have g = 0.
struct ChunkDecays {
  Vector G;        ///< The running sum of g, as a logarithm to base 2.
  Vector y;        ///< The decay from the chunk's start to each token.
  Vector scale_y;  ///< The call's scale times y.
  Vector f;        ///< The decay from each token to the chunk's end.

  /// The decay over the whole chunk.
  CW_DEVICE float y_last() const { return y[kTile - 1]; }

  /// One warp calls this. Lane l has the g of tokens 2 l and 2 l + 1.
  CW_DEVICE void set(Pair natural_g, float scale) {
    const Pair g{to_base_two(natural_g.first), to_base_two(natural_g.second)};
    const float first = sum_of_earlier_lanes(g.first + g.second) + g.first;
    const Pair own_G{first, first + g.second};
    const float G_last = shuffle(own_G.second, kWarp - 1);
    const Pair own_y{fast_exp2(own_G.first), fast_exp2(own_G.second)};
    G.pairs[lane()] = own_G;
    y.pairs[lane()] = own_y;
    scale_y.pairs[lane()] = {scale * own_y.first, scale * own_y.second};
    f.pairs[lane()] = {fast_exp2(G_last - own_G.first), fast_exp2(G_last - own_G.second)};
  }
};

/// The decays between each pair of a chunk's tokens. The constructor only loads from shared memory,
/// so it can overlap a product.
class PairDecays {
 public:
  CW_DEVICE explicit PairDecays(const ChunkDecays& decays) {
    unrolled<2>([&](int h) { of_row_[h] = decays.G.at_row(2 * h); });
    unrolled<16>([&](int c) { of_column_[c] = decays.G.at_column(4 * (c / 2) + c % 2); });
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

/// A thread's share of the terms of dg, sorted by the tokens that they count for. (D14)
struct GateTerms {
  RowSums from_token;     ///< Adds to dg of this token and the earlier ones.
  RowSums after_token;    ///< Adds to dg of the later ones.
  Pair columns{};         ///< colsum(N), which is subtracted from `from_token`.
  float whole_chunk = 0;  ///< Adds to dg of all tokens.
};

/// dg of tokens 2 l and 2 l + 1, for lane l of one warp. `sums` is in shared memory. It has the
/// fields of GateTerms, each as an array with an entry for each warpgroup or warp. (D14)
template <class Sums>
CW_DEVICE Pair gate_gradient(const Sums& sums) {
  const Pair from = sum_vectors(sums.from_token) - sum_vectors(sums.columns);
  const Pair after = sum_vectors(sums.after_token);
  float others = sum_of_later_lanes(from.first + from.second) +
                 sum_of_earlier_lanes(after.first + after.second);
#pragma unroll
  for (const float of_warp : sums.whole_chunk) others += of_warp;
  return {others + (from.first + from.second), others + (after.first + from.second)};
}

/// Writes a thread's terms into those sums. All threads of warpgroup `group` call it.
template <class Sums>
CW_DEVICE void store_gate_terms(Sums& sums, const GateTerms& terms, int group) {
  const int warp = 4 * group + warp_in_group();
  terms.from_token.store(sums.from_token[group]);
  terms.after_token.store(sums.after_token[group]);
  sums.columns[warp].pairs[lane()] = terms.columns;
  if (lane() == 0) sums.whole_chunk[warp] = terms.whole_chunk;
}

}  // namespace chunkwise::kernels
