// What the planner leaves in memory for a sweep's kernels: a table of segments, and queues in it.
#pragma once

#include <cstdint>

#include "cuda/schedule/segment.cuh"

namespace chunkwise::kernels {

/// The launches of one sweep. Each has a queue of segments.
enum class Phase : std::uint8_t {
  summaries,  ///< The maps of a split's segments.
  early,      ///< Beside those: its first segments, and short sequences for the idle lanes.
  main,       ///< After the link: all the rest.
  again,      ///< Every segment, from the states that an earlier sweep has left in the slots.
};

/// What the planner writes.
struct Schedule {
  /// The empty sequences come last. They have work only if a final state is asked for.
  struct Queue {
    int begin, empties, end;
    int blocks;  ///< How many may draw from it.
  };

  Queue queues[4];  ///< By Phase.
  /// Of the pieces drawn, for each WorkList::twin. The last block to draw resets its counter.
  unsigned counters[4][2];
  int cut_sequences;  ///< In a split. Their first segments start the table.
  bool relays;
};

/// The planner's memory.
struct Planned {
  Schedule* schedule = nullptr;  ///< Null if there is no plan.
  Segment* segments = nullptr;
  unsigned* batons = nullptr;  ///< For each slot of a relay and each head: see WorkList.
  std::int64_t baton_count = 0;
};

}  // namespace chunkwise::kernels
