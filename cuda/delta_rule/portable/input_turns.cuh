// How a chunk's inputs reach the tensor cores, in either sweep.
#pragma once

#include "cuda/delta_rule/chunked/gates.cuh"
#include "cuda/io/portable/paged.cuh"

namespace chunkwise::kernels::delta_rule::portable {

/// Stands where Hopper has an InputRing.
template <int kStages>
struct InputTurns : Turns<kStages> {
  CW_DEVICE static Together key_landing(int /*item*/, bool /*normalize*/) { return {}; }
  CW_DEVICE static void loads_started(int /*item*/, bool /*normalize*/) {}
};

/// The feeder's arithmetic, once a chunk has landed: its Gates, and normalize() if the call asks
/// for the norms of q and k.
struct Preparer {
  const Sweep& sweep;
  const Task& task;
  ReadAhead<GateInputs> inputs{};

  CW_DEVICE void step(int step, Gates& gates, const auto& normalize) {
    inputs.at(
        step, task.segment.chunks(),
        [&](int at) { return read_gates(sweep, task, sweep.chunk_at(task, at)); },
        [&](const GateInputs& own) { write_gates(gates, own, sweep.scale); });
    if (sweep.normalize) normalize();
    sync_group();  // Both are whole.
  }
};

}  // namespace chunkwise::kernels::delta_rule::portable
