// Sums two blocks' parts of a result on their way out, so that neither goes through a workspace.
// For each chunk, the block that comes first stores its tiles, and the other adds its own to them
// while they are still in the L2 cache. Two terms have the same sum in either order, so the bits
// do not depend on who wins. The second waits only for a block that is running.
#pragma once

#include "cuda/io/copies.cuh"

namespace chunkwise::kernels::inline hopper {

/// One thread's turn at one chunk.
class PairedStore {
 public:
  /// The two blocks share the counter, which starts from zero. Without one, it simply stores.
  CW_DEVICE explicit PairedStore(unsigned* counter)
      : counter_(counter), is_second_(counter && fetch_and_add(counter, 1) > 0) {}

  /// Before the first write().
  CW_DEVICE void wait_for_turn() const {
    if (!is_second_) return;
    wait_until_at_least(counter_, kStored);
    fence_async_global();
  }

  template <class Tiles>
  CW_DEVICE void write(const TileLoader& result, const Tiles& tiles, const ChunkRows& rows,
                       int head) const {
    is_second_ ? result.add(tiles, rows, head, 0) : result.store(tiles, rows, head, 0);
  }

  /// After the last.
  CW_DEVICE void end_turn() const {
    if (!counter_ || is_second_) return;
    wait_until_stored();
    fence_async_global();
    fence_device();
    fetch_and_add(counter_, kStored);
  }

 private:
  static constexpr unsigned kStored = 1U << 16U;  ///< The bits below it count the blocks that came.

  unsigned* counter_;
  bool is_second_;
};

}  // namespace chunkwise::kernels::inline hopper
