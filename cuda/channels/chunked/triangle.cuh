// A lower triangular tile in global memory, without its zeros. That is 53% of the bytes.
#pragma once

#include "cuda/channels/chunked/runs.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {

/// Each row has its numbers in fours, up to the diagonal. Rows r and 63 - r together have 17 fours.
/// One warp moves a triangle, and its lane r moves those two rows.
class alignas(16) Triangle {
 public:
  /// The warp starts loading, calls wait() until the tile is free, and then writes it. What lies
  /// above the diagonal's fours is left as it is.
  template <class T>
  CW_DEVICE void load_into(SharedTile<T>& tile, const auto& wait) const {
    HalfPiece own[kFours];
    unrolled<kFours>([&](int i) { own[i] = fours_[i][lane()]; });
    wait();
    unrolled<kFours>([&](int i) { own_four(tile, i) = own[i]; });
  }

  template <class T>
  CW_DEVICE void store(SharedTile<T>& tile) {
    unrolled<kFours>([&](int i) { fours_[i][lane()] = own_four(tile, i); });
  }

 private:
  static constexpr int kFours = kTile / 4 + 1;

  /// The short row comes first, and then the long one from right to left.
  template <class T>
  CW_DEVICE static HalfPiece& own_four(SharedTile<T>& tile, int i) {
    const auto four = [&](int row, int n) {
      return reinterpret_cast<HalfPiece*>(&piece(tile, row, n / 2)) + n % 2;
    };
    return *(i <= lane() / 4 ? four(lane(), i) : four(kTile - 1 - lane(), kFours - 1 - i));
  }

  HalfPiece fours_[kFours][kWarp];
};

}  // namespace chunkwise::kernels::channels::CW_RUNG
