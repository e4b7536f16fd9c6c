// The work of a chunked kernel, in pieces. One piece is a sweep through one segment, for one head
// and one slice of that head's state.
#pragma once

#include <cstdint>

#include "cuda/schedule/schedule.cuh"

namespace chunkwise::kernels {

struct Work {
  /// Where a state is, if not in a slot.
  static constexpr int kWithCaller = -1;  ///< It is the sequence's initial or final state.
  static constexpr int kNowhere = -2;     ///< It is zero at the start, and not wanted at the end.

  Segment segment;
  int head;  ///< The value head.
  int key_head;
  int slice;
  int from = kWithCaller;  ///< The slot of the state that it starts from.
  int to = kWithCaller;    ///< The slot for the state that it ends with.
  bool is_leg = false;     ///< Of a relay: those two slots pass between blocks of one launch.
};

/// The pieces of one launch.
struct WorkList {
  Sequences sequences;
  Planned planned;
  int heads;           ///< Value heads.
  int heads_per_key;   ///< How many of them share a key head.
  int slices;          ///< Pieces for each segment and head.
  int phi_slices = 0;  ///< How many of a summary's slices find Phi. They come last.
  int slots = 0;       ///< The most segments that cut sequences can have.
  Phase phase = Phase::main;
  bool backward = false;         ///< Whether it goes from the last token to the first.
  bool has_early_phase = false;  ///< CostModel::sweeps_early.
  bool has_final_states = false;
  /// Whether two sweeps share the launch. One has the even blocks and one the odd ones, so blocks
  /// that read the same tensors run side by side, and meet in the L2 cache.
  bool has_twin = false;

  CW_DEVICE int twin() const { return block_index() & int{has_twin}; }

  constexpr bool summarizes() const { return phase == Phase::summaries; }
  constexpr bool is_planned() const { return planned.schedule != nullptr; }

  /// No launch has more pieces. Without a plan, each has just so many.
  constexpr std::int64_t size() const {
    return (slots + (summarizes() ? 0 : sequences.count)) * heads * slices;
  }

  /// A block's next piece, or else one that does not exist. It has had `turn` before. One thread
  /// calls it. Without a plan, the blocks take the pieces in rotation.
  CW_DEVICE Work draw(int turn) const {
    const int own_block = block_index() >> int{has_twin};
    const int own_blocks = block_count() >> int{has_twin};
    if (!is_planned()) {
      const std::int64_t own = own_block + std::int64_t{turn} * own_blocks;
      if (turn > 0 && own >= size()) return {};
      const auto index = static_cast<int>(own);
      return piece(Segment::whole(sequences, index / slices / heads), index);
    }
    const Schedule::Queue queue = planned.schedule->queues[static_cast<int>(phase)];
    const int blocks = smaller(queue.blocks, own_blocks);
    const int pieces =
        ((has_final_states ? queue.end : queue.empties) - queue.begin) * heads * slices;
    if (own_block >= blocks || pieces == 0) return {};
    // Even the first piece comes from the counter. So whatever a piece waits for has been drawn by
    // a block that is running, however few blocks the GPU has room for.
    unsigned* const counter = &planned.schedule->counters[static_cast<int>(phase)][twin()];
    const std::int64_t ticket = count_round(counter, static_cast<unsigned>(pieces) + blocks);
    if (ticket >= pieces) return {};
    const auto index = static_cast<int>(ticket);
    Work work = piece(planned.segments[queue.begin + index / slices / heads], index);
    if (work.segment.siblings > 1) route_states(work);
    return work;
  }

  /// A relay's leg waits until all slices of the leg before have stored their state. One thread
  /// calls this, and then the others synchronize with it.
  CW_DEVICE void take_baton(const Work& work) const {
    if (!work.is_leg || work.from < 0) return;
    wait_until_at_least(baton(work.from, work), slices);
    count_round(baton(work.from, work), 2 * slices);  // The last slice to come resets it.
  }

  /// One thread calls this, once it has synchronized with those that have stored the state.
  CW_DEVICE void pass_baton(const Work& work) const {
    if (!work.is_leg || work.to < 0) return;
    fence_device();
    fetch_and_add(baton(work.to, work), 1);
  }

 private:
  /// Pieces that read the same q and k are neighbours, so that they share them in the L2 cache.
  CW_DEVICE Work piece(const Segment& segment, int index) const {
    const int head = index / slices % heads;
    return {segment, head, head / heads_per_key, index % slices};
  }

  /// A slot holds the state that its segment starts from. So a segment's Psi, or its final state,
  /// goes to the slot of the next.
  CW_DEVICE void route_states(Work& work) const {
    Segment& segment = work.segment;
    const int turn = backward ? segment.siblings - 1 - segment.index : segment.index;
    work.is_leg = phase == Phase::main && planned.schedule->relays;
    if (turn > 0) {
      work.from = summarizes() ? Work::kNowhere : segment.slot;
    } else if (phase == Phase::main && !work.is_leg) {
      work.from = segment.slot;  // The link's copy: the last segment may be overwriting h0 by now.
    }
    if (turn < segment.siblings - 1) {
      const bool hands_on = summarizes() || phase == Phase::early || work.is_leg;
      work.to = hands_on ? segment.slot + (backward ? -1 : 1) : Work::kNowhere;
    }
    // The first segment starts from the true state, so nothing needs its Phi.
    if (turn == 0 && work.slice >= slices - phi_slices) segment.tokens = 0;
  }

  CW_DEVICE unsigned* baton(int slot, const Work& work) const {
    return planned.batons + slot * heads + work.head;
  }
};

}  // namespace chunkwise::kernels
