// The exact split of long sequences, for any operator whose state evolves linearly.
//
// With few heads there are too few (sequence, head) pairs to fill the GPU. But a run of tokens acts
// on the state as an affine map, S_out = Phi S_in + Psi (D16), so a sweep can go in three launches:
//
//   1. Summarize: every segment finds its Psi by starting from S = 0, and its Phi by starting
//      from S = I with V = 0.
//   2. link_segments() chains the maps, which gives the state at the start of each segment.
//   3. The sweep itself runs on all segments at once.
//
// The tokens of the batch are divided into equal slots, and a sequence is cut into one segment for
// each slot that ends inside it. A block finds its segment from the offsets alone, so the launch
// does not depend on them.
#pragma once

#include <cstdint>

#include "cuda/schedule/sequences.cuh"

namespace chunkwise::kernels {

/// A whole sequence, or a run of whole chunks of one that is cut.
struct Segment {
  std::int64_t sequence = -1;  ///< -1 if there is no such segment.
  int batch = 0;
  int first_token = 0;
  int tokens = 0;
  std::int64_t first_chunk = 0;  ///< As Sequences numbers them.
  int slot = -1;                 ///< -1 for a whole sequence.
  int index = 0;                 ///< Which of its sequence's segments it is.
  int siblings = 1;              ///< How many segments that sequence has.

  CW_DEVICE bool exists() const { return sequence >= 0; }
  CW_DEVICE int chunks() const { return (tokens + kTile - 1) / kTile; }

  /// A backward sweep's steps count up while its chunks count down.
  CW_DEVICE int chunk_from_end(int step) const { return chunks() - 1 - step; }
};

struct Split {
  /// Summarizing costs about as much as the sweep, so cutting in two would gain nothing.
  static constexpr int kFewestSegments = 3;

  Sequences sequences;
  int slots = 0;  ///< 0 if nothing is cut.
  std::int64_t slot_tokens = 0;

  /// Entries below `slots` are the segments of cut sequences. Entry slots + n is sequence n, whole.
  CW_DEVICE Segment segment(std::int64_t entry) const {
    const bool whole = entry >= slots;
    const std::int64_t n =
        whole ? entry - slots : sequences.sequence_of_token((entry + 1) * slot_tokens - 1);
    const int first_slot = slots_before(n);
    const int own_slots = slots_before(n + 1) - first_slot;
    if (whole) return own_slots < kFewestSegments ? part_of(n, -1, 0, 1) : Segment{};
    const int index = static_cast<int>(entry) - first_slot;
    const bool cut = own_slots >= kFewestSegments && index >= 0 && index < own_slots;
    return cut ? part_of(n, static_cast<int>(entry), index, own_slots) : Segment{};
  }

  /// Another segment of the same sequence.
  CW_DEVICE Segment sibling(const Segment& segment, int index) const {
    return part_of(segment.sequence, segment.slot - segment.index + index, index, segment.siblings);
  }

 private:
  CW_DEVICE int slots_before(std::int64_t n) const {
    return slots > 0 ? static_cast<int>(sequences.boundary(n) / slot_tokens) : 0;
  }

  CW_DEVICE Segment part_of(std::int64_t n, int slot, int index, int siblings) const {
    const Span span = sequences.at(n);
    const std::int64_t chunks = (span.tokens + kTile - 1) / kTile;
    const std::int64_t begin = chunks * index / siblings * kTile;
    const std::int64_t end = smaller(chunks * (index + 1) / siblings * kTile, span.tokens);
    return {n,
            static_cast<int>(span.batch),
            static_cast<int>(span.first + begin),
            static_cast<int>(end - begin),
            sequences.first_chunk(n) + begin / kTile,
            slot,
            index,
            siblings};
  }
};

/// The split that fills `resident_blocks` when each segment takes `blocks_per_segment`.
Split choose_split(const Sequences& sequences, std::int64_t blocks_per_segment,
                   std::int64_t resident_blocks);

/// A sweep's states at the ends of its segments. A backward sweep starts at a sequence's end.
struct Carries {
  States start;        ///< For each sequence: h0, or dht.
  States finish;       ///< For each sequence: ht, or dh0.
  States linked;       ///< For each slot: Psi, and after link_segments() the state to start from.
  States transitions;  ///< For each slot: Phi, or Phi' for a backward sweep.
  bool backward = false;

  CW_DEVICE State start_of(const Segment& segment, int head) const {
    return segment.slot < 0 ? start.at(segment.sequence, head) : linked.at(segment.slot, head);
  }

  CW_DEVICE State finish_of(const Segment& segment, int head) const {
    const bool last = segment.index == (backward ? 0 : segment.siblings - 1);
    return last ? finish.at(segment.sequence, head) : State{};
  }
};

/// Replaces each segment's Psi by the state that it starts from, in float32.
void link_segments(const Split& split, const Carries& carries, std::int64_t heads, void* stream);

}  // namespace chunkwise::kernels
