// The inverse of a lower triangular tile, by substitution in blocks of 16 x 16. (Summing the series
// of powers by repeated squaring would be shorter, but its terms reach 1e18 and then cancel.)
//
// When a key repeats, all entries on a diagonal of the inverse are equal and so are their rounding
// errors, which then add up some 300 times over. With 8 or 11 bits that turns a stable chunk into
// one that expands the state. So the blocks on the diagonal are inverted in float32, and all else
// is held as a sum of two 16-bit terms.
//
// Warp i finds block row i. All warps run the same code with no branch, though the first have less
// to do. Code of its own for each would overflow the instruction cache.
#pragma once

#include "cuda/tile/blocks.cuh"

namespace chunkwise::tile::inline CW_RUNG {

/// (diag(diagonal) - strict_lower(N))^-1 for a warp's block, in its registers. Once row m of the
/// inverse is complete, each later row gains its own entry in column m of N times that row.
CW_DEVICE BlockSum invert_block(const BlockSum& N, Pair diagonal) {
  const float reciprocals[] = {fast_reciprocal(diagonal.first), fast_reciprocal(diagonal.second)};
  const int reach = lane() / 4 - column_of(0);
  BlockSum weights;
  BlockSum inverse;
  unrolled<8>([&](int e) {
    if (e / 2 == kUpperRight) return;
    const float reciprocal = reciprocals[e / 2 % 2];
    weights.x[e] = e / 2 == kLowerLeft || e % 2 < reach ? reciprocal * N.x[e] : 0.0f;
    inverse.x[e] = e / 2 != kLowerLeft && e % 2 == reach ? reciprocal : 0.0f;
  });

  unrolled<15>([&](int m) {
    const int half = m / 8;  // Rows and columns 8 to 15 are in other registers than 0 to 7.
    const int has_row = 4 * (m % 8) + lane() % 4;
    const int has_column = lane() / 4 * 4 + m % 8 / 2;
    const float upper = m < 7 ? shuffle(weights.x[m % 2], has_column) : 0.0f;
    const float lower = shuffle(weights.x[4 * half + 2 + m % 2], has_column);
    unrolled<4>([&](int c) {
      const int e = 4 * (c / 2) + c % 2;
      if (8 * (c / 2) + c % 2 > m) return;  // Above the diagonal in every lane.
      const float entry = shuffle(inverse.x[e + 2 * half], has_row);
      if (m < 7) inverse.x[e] += upper * entry;
      inverse.x[e + 2] += lower * entry;
    });
  });
  return inverse;
}

/// The rest of invert_lower(), given the inverse D_i of this warp's diagonal block. With
/// M_mj = N_mj D_j, its row goes from right to left:
///
///     T_ii = D_i,        T_ij = sum over j < m <= i of T_im M_mj.
///
/// So `terms` holds first D, then M, and at last T. Of N, only the blocks left of D_i count.
template <bool kCrowded, class T, int kTerms>
CW_DEVICE void complete_inverse(SharedTile<T> (&terms)[kTerms], const Accumulator& N,
                                const BlockSum& D) {
  using Block = Block16<T, kTerms>;
  using Products = BlockProducts<kCrowded>;
  const int i = warp_in_group();

  Block::left(D).store(terms, i, i);
  Products::publish();
  BlockSum M[3][1];
  unrolled<3>([&](int j) { Products::start(M[j], Block::left(block_of(N, j)), terms, j, j); });
  Products::wait(M[0], M[1], M[2]);
  // What is no part of M goes to the last block, which nothing reads.
  unrolled<3>([&](int j) { Block::left(M[j][0]).store(terms, i, j < i ? j : 3); });
  Products::publish();

  // Given the sum for T_im, this also finds what that block adds to the m blocks on its left.
  const auto solve = [&]<int kM>(const BlockSum& sum, BlockSum(&added)[kM]) {
    const Block T_im = Block::left(either(i == kM, D, sum));
    Products::start(added, T_im, terms, kM, 0);
    Products::wait(added);
    return T_im;
  };
  BlockSum from_3[3];
  BlockSum from_2[2];
  BlockSum from_1[1];
  solve({}, from_3).store(terms, i, 3);
  const Block T_i2 = solve(from_3[2], from_2);
  const Block T_i1 = solve(from_3[1] + from_2[1], from_1);
  sync_group();  // No warp still reads M.
  T_i2.store(terms, i, 2);
  T_i1.store(terms, i, 1);
  Block::left(either(i == 0, D, from_3[0] + from_2[0] + from_1[0])).store(terms, i, 0);
  sync_warp();
}

/// Writes (diag(diagonal) - strict_lower(N))^-1 as the sum of `terms`, by a whole warpgroup.
/// `diagonal` has the entries of this thread's two rows. On return a warp's own 16 rows are there.
/// With one term it is coarser and faster. BlockProducts explains kCrowded.
template <bool kCrowded = false, class T, int kTerms>
CW_DEVICE void invert_lower(SharedTile<T> (&terms)[kTerms], const Accumulator& N,
                            Pair diagonal = {1, 1}) {
  complete_inverse<kCrowded>(terms, N, invert_block(diagonal_block(N), diagonal));
}

}  // namespace chunkwise::tile::inline CW_RUNG
