// The inverse of a unit lower triangular tile, by substitution in blocks of 16 x 16. (Summing the
// series of powers by repeated squaring would be shorter, but its terms reach 1e18 and then
// cancel.)
//
// One bf16 has too few bits for the blocks when keys are alike, so there are two formats:
//
//     one fp16          11 bits. Safe while no step expands the state.
//     a sum of 2 bf16   16 bits and float32's range, for three times the products.
#pragma once

#include <cstdint>

#include "cuda/tile/blocks.cuh"

namespace chunkwise::tile::inline CW_RUNG {

/// (I - N)^-1 for diagonal block i. It starts from blocks of 2 x 2, where the inverse is I + N, and
/// doubles them three times:
///
///     [ X1^-1     0   ]^-1     [    X1      0  ]
///     [  -C     X2^-1 ]     =  [ X2 C X1    X2 ]  =  X + X C X.
template <class T, int kTerms>
CW_DEVICE BlockSum invert_diagonal(const SharedTile<T> (&N)[kTerms], int i) {
  using Block = Block16<T, kTerms>;
  // Its highest bit is the size of the two blocks that element e joins.
  const auto apart = [](int e) { return (row_of(e) & 15) ^ column_of(e); };
  const Block entries = Block::template load<false>(N, i, i);
  const Block right = Block::template load<true>(N, i, i);
  BlockSum X;
#pragma unroll
  for (int e = 0; e < 8; ++e) X.x[e] = apart(e) == 0 ? 1.0f : 0.0f;
  Block::for_each([&](int t, int m) {
    X.x[2 * m] += apart(2 * m) == 1 ? unpack<T>(entries.pair[t][m]).first : 0.0f;
  });
#pragma unroll
  for (int size = 2; size < 16; size *= 2) {
    Block C;
    Block::for_each([&](int t, int m) {
      C.pair[t][m] = apart(2 * m) >= size && apart(2 * m) < 2 * size ? right.pair[t][m] : 0;
    });
    const Block rounded = Block::left(X);
    const Block rounded_right = rounded.as_right();
    X = Block::left(rounded.times(C)).times(rounded_right, X);
  }
  return X;
}

/// Block row i of the inverse, from right to left: T_ij = (I_ij + sum_{m>j} T_im N_mj) D_j.
/// `blocks` has each N_mj below its diagonal, and on it D_j, the inverses of the diagonal blocks.
template <int i, class T, int kTerms>
CW_DEVICE Accumulator solve_block_row(const BlockSum& D_i, const SharedTile<T> (&blocks)[kTerms]) {
  using Block = Block16<T, kTerms>;
  BlockSum row[4];
#pragma unroll
  for (int j = i; j >= 0; --j) {
    row[j] = j == i ? D_i : Block::left(row[j]).times(Block::template load<true>(blocks, j, j));
    const Block solved = Block::left(row[j]);
#pragma unroll
    for (int m = j - 1; m >= 0; --m)
      row[m] = solved.times(Block::template load<true>(blocks, j, m), row[m]);
  }
  return make_tile([&](int e) { return row[e / 8].x[e % 8]; });
}

/// (I - N)^-1 for a strictly lower triangular N, by a whole warpgroup. The type of `scratch`
/// chooses the format, and on return it is free.
///
/// Each warp inverts its own diagonal block, and then finds its own 16 rows with no further word
/// from the others. It has code of its own for that, in which loads can move ahead of products.
template <class T, int kTerms>
CW_DEVICE Accumulator invert_unit_lower(const Accumulator& N, SharedTile<T> (&scratch)[kTerms]) {
  using Block = Block16<T, kTerms>;
  const int warp = warp_role();
#pragma unroll
  for (int j = 0; j < 4; ++j) Block::left(block_of(N, j)).store(scratch, warp_in_group(), j);
  sync_warp();
  const BlockSum diagonal = invert_diagonal(scratch, warp_in_group());
  sync_warp();
  Block::left(diagonal).store(scratch, warp_in_group(), warp_in_group());
  sync_group();  // Every D_j and N_mj is in the scratch.
  const Accumulator inverse = [&] {
    if (warp == 3) return solve_block_row<3>(diagonal, scratch);
    if (warp == 2) return solve_block_row<2>(diagonal, scratch);
    if (warp == 1) return solve_block_row<1>(diagonal, scratch);
    return solve_block_row<0>(diagonal, scratch);
  }();
  sync_group();  // No warp still reads the scratch.
  return inverse;
}

}  // namespace chunkwise::tile::inline CW_RUNG
