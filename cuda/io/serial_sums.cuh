// Sums several blocks' parts of a result on their way out, so that none goes through a workspace.
// For each chunk, the first block stores its tiles, and each of the others in turn adds its own to
// them while they are still in the L2 cache. The order is fixed, and so are the bits.
//
// A block waits only for earlier pieces of work. Those have started, since the planner's queue and
// the GPU both hand out work in order.
#pragma once

#include <cstdint>

#include "cuda/io/copies.cuh"
#include "cuda/runtime/call.cuh"

namespace chunkwise::kernels::inline CW_RUNG {

/// A block's turn at one chunk of a result.
struct Turn {
  int head;  ///< In the tensor of sums.
  int place;
  bool is_last;
  unsigned* counter;  ///< Of the blocks that have had their turns.

  /// Before the first write().
  CW_DEVICE void wait() const {
    if (!kHopper || place == 0) return;
    wait_until_at_least(counter, place);
    fence_async_global();
  }

  CW_DEVICE void write(const auto& result, const auto& tiles, const ChunkRows& rows,
                       int first_tile) const {
    if constexpr (kHopper) {
      result.store(tiles, rows, head, first_tile, /*adds=*/place > 0);
    } else {
      result.store(tiles, rows, head, first_tile);
    }
  }

  /// After the last. It waits for the stores, so start any loads first.
  CW_DEVICE void end() const {
    if (is_last) return;
    wait_until_stored();
    fence_async_global();
    fence_device();
    fetch_and_add(counter, 1);
  }
};

/// Neighbouring parts are summed in runs. If a head has several runs, gather() adds those.
class SerialSums {
 public:
  SerialSums() = default;

  /// For a result of which each of `heads` heads has `parts` parts. If blocks also divide its
  /// columns, into `slices`, each slice has turns of its own.
  SerialSums(Arena& workspace, const CommonCall& call, std::int64_t heads, std::int64_t parts,
             int slices = 1)
      : length_(length_for(parts)),
        runs_(length_ > 1 ? heads * parts / length_ : 0),
        counters_(workspace.take_table<unsigned>(runs_, call.sequences.chunk_numbers(), slices)) {}

  static std::int64_t runs_of(std::int64_t parts) { return parts / length_for(parts); }

  /// Before the sweep that writes the result.
  void reset(void* stream) const {
    fill_with_zeros(counters_.data, counters_.bytes(runs_), stream);
  }

  /// `part` counts the parts of all heads.
  CW_DEVICE Turn turn(int part, const Segment& segment, int chunk, int slice = 0) const {
    if (!kHopper || length_ == 1) return {part, 0, /*is_last=*/true, nullptr};
    const int run = part / length_;
    const int place = part - run * length_;
    return {run, place, place + 1 == length_,
            counters_.at(run, segment.first_chunk + chunk) + slice};
  }

 private:
  /// Each sum is rounded to 16 bits, so runs are short. Only Hopper has stores that add.
  static int length_for(std::int64_t parts) {
    int length = kHopper ? 4 : 1;
    while (parts % length != 0) --length;
    return length;
  }

  int length_ = 1;
  std::int64_t runs_ = 0;
  Table<unsigned> counters_{};
};

}  // namespace chunkwise::kernels::inline CW_RUNG
