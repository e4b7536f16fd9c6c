// A lower triangular tile in global memory, without its zeros. That is 53% of the bytes.
#pragma once

#include "cuda/tile/shared.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {

/// Each row has its numbers in fours, up to the diagonal. Rows r and 63 - r together have 17 fours,
/// so they share a line: one fills it from the left, and the other from the right.
class alignas(16) Triangle {
 public:
  /// One warp calls this, and later wait_for_pieces(). Zeros arrive above the diagonal.
  template <class T>
  CW_DEVICE void load_into(SharedTile<T>& tile) const {
    visit(*this, tile, [](const HalfPiece& kept, HalfPiece& shared, bool is_kept) {
      load_piece_of_many(shared, &kept, is_kept);
    });
  }

  /// One warp calls this.
  template <class T>
  CW_DEVICE void store(SharedTile<T>& tile) {
    visit(*this, tile, [](HalfPiece& kept, HalfPiece shared, bool is_kept) {
      if (is_kept) kept = shared;
    });
  }

 private:
  static constexpr int kFours = kTile / 4;

  /// Calls f(a four here, the same in the tile, whether it is kept). A warp takes two rows at once.
  CW_DEVICE static void visit(auto& self, auto& tile, const auto& f) {
    const int four = lane() % kFours;
    unrolled<kTile / 2>([&](int i) {
      const int row = 2 * i + lane() / kFours;
      f(i < kTile / 4 ? self.lines_[row][four] : self.lines_[kTile - 1 - row][kFours - four],
        reinterpret_cast<HalfPiece*>(&piece(tile, row, four / 2))[four % 2], four <= i / 2);
    });
  }

  HalfPiece lines_[kTile / 2][kFours + 1];
};

}  // namespace chunkwise::kernels::channels::CW_RUNG
