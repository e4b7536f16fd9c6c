// What every chunked kernel is told. Such a kernel sweeps: a block goes through the chunks of a
// segment, forwards or backwards, with its slice of one head's state in registers.
#pragma once

#include <cstdint>

#include "cuda/sweep/link.cuh"
#include "cuda/tile/runtime.hpp"

namespace chunkwise::kernels {

/// The part of a K x V state that a block holds, in tiles.
struct BlockShape {
  int key_tiles;
  int value_tiles;

  /// The blocks that cover so many rows of a state, and so many columns.
  constexpr int key_slices(std::int64_t rows) const {
    return static_cast<int>(divide_up(rows, kTile * key_tiles));
  }
  constexpr int value_slices(std::int64_t columns) const {
    return static_cast<int>(divide_up(columns, kTile * value_tiles));
  }
  constexpr int slices(std::int64_t rows, std::int64_t columns) const {
    return key_slices(rows) * value_slices(columns);
  }
};

/// Kernels are compiled for 1, 2 and 4 tiles of keys. Longer keys take several blocks.
constexpr int key_tiles_for(std::int64_t key_width) {
  if (key_width <= kTile) return 1;
  return key_width <= 2 * kTile ? 2 : 4;
}

/// Where the split finds Phi, the linear part of a segment's map: see schedule/planner.cuh.
enum class Transition : std::uint8_t {
  decay,  ///< Phi is a number: the decay over the segment.
  found,  ///< Phi is a matrix, which extra slices of the summary find: see affine.cuh.
  given,  ///< Phi is a matrix, which an earlier sweep has left in Carries::transitions.
};

/// An operator derives its kernels' arguments from this, and adds its tensors.
struct CommonSweep : WorkList {
  DType dtype;  ///< Of q, k and v.
  BlockShape block;
  Carries carries;
  Transition transition;
  Decay decay{};
  int key_slices = 1;  ///< If more than 1, neighbouring slices divide the rows of the same columns.

  Start start() const {
    return phase == Phase::early ? Start::beside_previous : Start::after_previous;
  }

  /// The chunk of a step. Steps count up from 0 in either direction.
  CW_DEVICE int chunk_at(const Work& work, int step) const {
    return backward ? work.segment.chunk_from_end(step) : step;
  }

  CW_DEVICE ChunkRows rows_at(const Work& work, int step) const {
    return rows_of(work.segment, chunk_at(work, step));
  }

  /// Where a piece of work reads the state that it starts from, and writes the one that it ends
  /// with, if the caller's states are float32 and no pool.
  CW_DEVICE State first_state(const Work& work) const {
    return state_in(work.from, carries.start, work);
  }

  CW_DEVICE State last_state(const Work& work) const {
    return state_in(work.to, carries.finish, work);
  }

  CW_DEVICE State state_in(int slot, const States& callers, const Work& work) const {
    if (slot == Work::kNowhere) return {};
    return slot == Work::kWithCaller ? callers.at(work.segment.sequence, work.head)
                                     : carries.linked.at(slot, work.head);
  }

  /// first_state() for any states.
  CW_DEVICE StoredState first_stored(const Work& work) const {
    if (work.from == Work::kWithCaller)
      return carries.start.stored(work.segment.sequence, work.head);
    return own_state(work.from, work);
  }

  CW_DEVICE StoredState own_state(int slot, const Work& work) const {
    return slot == Work::kNowhere ? StoredState{} : as_stored(carries.linked.at(slot, work.head));
  }
};

/// Calls f.operator()<T, kKeyTiles>() for the sweep's type and block.
template <class Function>
void with_key_tiles(const CommonSweep& sweep, const Function& f) {
  with_type(sweep.dtype, [&]<class T>() {
    if (sweep.block.key_tiles == 1) return f.template operator()<T, 1>();
    if (sweep.block.key_tiles == 2) return f.template operator()<T, 2>();
    return f.template operator()<T, 4>();
  });
}

/// A block at one piece of work, as its roles see it. An operator's block derives from this.
template <class SweepType, class MemoryType>
struct BlockAtWork {
  using Sweep = SweepType;
  using Memory = MemoryType;

  const Sweep& sweep;  ///< The kernel's arguments.
  const Work& work;
  Memory& memory;  ///< The block's shared memory.
  /// The pipelines' item for step 0. It is always 0 under a SerialScheduler, so a block that
  /// is written for that one alone may use its steps as items.
  int first_item = 0;

  CW_DEVICE int steps() const { return work.segment.chunks(); }
  CW_DEVICE int item(int step) const { return first_item + step; }
};

/// An operator's block at the scheduler's present piece of work.
template <class Block>
CW_DEVICE Block make_block(const typename Block::Sweep& sweep, const auto& scheduler,
                           typename Block::Memory& memory) {
  using Common = BlockAtWork<typename Block::Sweep, typename Block::Memory>;
  return {Common{sweep, scheduler.work(), memory, scheduler.first_item()}};
}

}  // namespace chunkwise::kernels
