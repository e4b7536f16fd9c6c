// A lower triangular tile in global memory, without its zeros. That is 53% of the bytes.
#pragma once

#include "cuda/channels/chunked/runs.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {

/// Each row has its numbers in fours, up to the diagonal. An even row and the next lie back to
/// back, so a lane's four is equally far from their middle in every such pair:
///
///     row 8: fours 2 1 0 | row 9: fours 0 1 2
class alignas(16) Triangle {
 public:
  /// One warp calls this, and later wait_for_pieces(). Zeros arrive above the diagonal.
  template <class T>
  CW_DEVICE void load_into(SharedTile<T>& tile) const {
    visit(fours_, tile, [](const HalfPiece* kept, HalfPiece& shared, bool is_kept) {
      load_piece_of_many(shared, kept, is_kept);
    });
  }

  /// One warp calls this.
  template <class T>
  CW_DEVICE void store(SharedTile<T>& tile) {
    visit(fours_, tile, [](HalfPiece* kept, HalfPiece shared, bool is_kept) {
      if (is_kept) *kept = shared;
    });
  }

 private:
  static constexpr int kFoursInRow = kTile / 4;

  static constexpr int middle_of(int even_row) {
    return (even_row / 4 + 1) * (even_row / 2 + even_row / 2 % 2 + 1);
  }

  /// Calls f(a four's place here, its place in the tile, whether it is kept), for a pair of rows at
  /// a time. A tile's swizzle repeats after 8 rows.
  CW_DEVICE static void visit(auto* fours, auto& tile, const auto& f) {
    const int four = lane() % kFoursInRow;
    const int is_odd = lane() / kFoursInRow;
    auto* const kept = fours + (is_odd ? four : -1 - four);
    unrolled<4>([&](int pair) {
      auto* const top = reinterpret_cast<HalfPiece*>(&piece(tile, 2 * pair + is_odd, four / 2));
      unrolled<kTile / 8>([&](int i) {
        const int row = 8 * i + 2 * pair;
        f(kept + middle_of(row), top[8 * i * kFoursInRow + four % 2], four <= row / 4);
      });
    });
  }

  HalfPiece fours_[4 * kFoursInRow * (kFoursInRow + 1) / 2];
};

}  // namespace chunkwise::kernels::channels::CW_RUNG
