// How a chunked kernel's work is dealt out. A block sweeps through one segment, for one head and
// one slice of its state.
#pragma once

#include <cstdint>
#include <string>

#include "cuda/runtime/call.cuh"
#include "cuda/schedule/chunk_rows.cuh"
#include "cuda/schedule/split.cuh"

namespace chunkwise::kernels {

/// One block's work.
struct Work {
  Segment segment;
  int head;
  int key_head;
  int slice;
};

struct Scheduler {
  Split split;
  int heads;           ///< Value heads.
  int heads_per_key;   ///< How many of them share a key head.
  int slices;          ///< Blocks for each head.
  int key_slices = 1;  ///< If more than 1, neighbouring slices divide the rows of the same columns.
  int phi_slices = 0;  ///< Of a summary: see affine.cuh.
  Carries carries{};
  bool summarize = false;  ///< Find the maps of the segments of cut sequences, and nothing else.

  std::int64_t blocks() const {
    return (split.slots + (summarize ? 0 : split.sequences.count)) * heads * slices;
  }

  /// Blocks that read the same q and k are neighbours, so that they meet in the L2 cache.
  CW_DEVICE Work work() const {
    const int head = block_index() / slices % heads;
    return {split.segment(block_index() / slices / heads), head, head / heads_per_key,
            block_index() % slices};
  }

  CW_DEVICE int chunk_at(const Work& work, int step) const {
    return carries.backward ? work.segment.chunk_from_end(step) : step;
  }

  CW_DEVICE ChunkRows rows_at(const Work& work, int step) const {
    return rows_of(work.segment, chunk_at(work, step));
  }

  CW_DEVICE State first_state(const Work& work) const {
    return summarize ? State{} : carries.start_of(work.segment, work.head);
  }

  CW_DEVICE State last_state(const Work& work) const {
    return summarize ? carries.linked.at(work.segment.slot, work.head)
                     : carries.finish_of(work.segment, work.head);
  }
};

/// Finds the block's task and leaves it in shared memory, where it takes no registers. Returns
/// whether there is any work in it.
CW_DEVICE bool take_work(const Scheduler& scheduler, Work& work) {
  if (thread_index() == 0) work = scheduler.work();
  sync_block();
  return work.segment.exists();
}

/// The call's split, if each head takes `slices` blocks. Throws if those are too many to launch.
inline Split split_of(const CommonCall& call, std::int64_t slices) {
  const std::int64_t blocks = call.shape.HV * slices;
  const Split split = call.options.split_sequences
                          ? choose_split(call.sequences, blocks, call.resident_blocks())
                          : Split{call.sequences};
  check_blocks((split.slots + call.shape.N) * blocks);
  return split;
}

inline Scheduler scheduler_of(const CommonCall& call, const Split& split, std::int64_t slices) {
  return {split, static_cast<int>(call.shape.HV), static_cast<int>(call.group()),
          static_cast<int>(slices)};
}

inline std::string describe_chunked(int rows, int columns, const Split& split) {
  const std::string words =
      "chunked, " + std::to_string(rows) + " x " + std::to_string(columns) + " state per block";
  return split.slots > 0 ? words + ", split in up to " + std::to_string(split.slots) : words;
}

}  // namespace chunkwise::kernels
