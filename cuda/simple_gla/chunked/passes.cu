// Which sweeps make up each chunked pass, and the memory between them.
//
//     forward    sweep
//     backward   sweep for checkpoints, and sweep back
//
// If the forward pass keeps the states, it writes the checkpoints itself.
#include <cstdint>
#include <string>
#include <utility>

#include "cuda/io/aligned.cuh"
#include "cuda/simple_gla/call.cuh"
#include "cuda/simple_gla/chunked/sweep.cuh"
#include "cuda/sweep/driver.cuh"

namespace chunkwise::kernels::simple_gla::CW_RUNG {
namespace {

PanelGrid grid_of(const Call& call) { return PanelGrid::of(call.shape, call.group()); }

enum class Job : std::uint8_t { outputs, checkpoints, gradients };

/// Each sweep is cut on its own, as checkpoints belong to chunks and not to segments.
Strategy strategy_of(const Call& call, Job job) {
  constexpr float kSummary = 0.8f;
  constexpr float kLatency[] = {1.45f, 1.1f, 5.9f};  // By Job.
  const int keys = panel_shape(call.shape.K).key_tiles;
  const int inputs = keys + kPanels;
  const int states = keys * kPanels;
  const int tiles[] = {2 * inputs + (call.keeps_states() ? states : 0), inputs + states,
                       4 * keys + 3 * kPanels + states};
  const auto i = static_cast<int>(job);
  Costs costs = forward_costs(chunk_cost(kLatency[i], tiles[i]), chunk_cost(kSummary, inputs));
  if (job == Job::gradients) std::swap(costs.ends.first, costs.ends.last);
  return strategy_for(call, {call.shape.H * grid_of(call).blocks_per_key_head(), costs});
}

Driver driver_for(const Call& call, Arena& workspace, Job job) {
  return {call, strategy_of(call, job), workspace, call.shape.K, call.shape.V, Transition::decay};
}

Kept take_checkpoints(Arena& arena, const Call& call) {
  return Kept::take(arena, call, panel_shape(call.shape.K));
}

Sweep sweep_of(const Driver& driver, const Call& call, const AlignedVectors& aligned,
               const Ends& ends, const Kept& kept) {
  const core::Shape& shape = call.shape;
  return {driver.sweep(panel_shape(shape.K), shape.K, shape.V, ends, call.decay),
          aligned.q.map(),
          aligned.k.map(),
          aligned.v.map(),
          kept,
          grid_of(call),
          call.scale()};
}

ForwardSweep without_outputs(const Sweep& sweep) { return {sweep, /*outputs=*/false, {}}; }

/// The forward kernel can summarize a backward sweep, as E obeys (G1) with q for k and do for v.
ForwardSweep carrying_E(const BackwardSweep& backward) {
  ForwardSweep sweep = without_outputs(backward);
  sweep.k = backward.q;
  sweep.v = backward.d_o;
  return sweep;
}

Launches forward(const Call& call, Arenas& arenas) {
  const auto aligned = AlignedVectors::forward(arenas.workspace, call, grid_of(call).key_slices);
  const Driver driver = driver_for(call, arenas.workspace, Job::outputs);
  const Kept kept = call.keeps_states() ? take_checkpoints(arenas.saved, call) : Kept{};

  return [=](void* stream) {
    const Sweep sweep = sweep_of(driver, call, aligned, {call.h0, call.ht}, kept);
    aligned.copy_in(stream);
    driver.run(ForwardSweep{sweep, /*outputs=*/true, aligned.o.map()}, stream);
    aligned.copy_out(call, stream);
  };
}

Launches backward_at_once(const Call& call, Arenas& arenas) {
  Arena& workspace = arenas.workspace;
  const PanelGrid grid = grid_of(call);
  const auto aligned = AlignedVectors::backward(
      workspace, call, SerialSums::runs_of(grid.key_parts()), grid.key_slices);
  const SerialSums key_sums(workspace, call, call.shape.H, grid.key_parts(), grid.key_slices);
  const AlignedCopy dg = AlignedCopy::scalars(workspace, call.dg, grid.panels_per_head());
  Arena same_memory = workspace;  // The two sweeps run one after the other.
  const Driver recomputing = driver_for(call, same_memory, Job::checkpoints);
  const Driver driver = driver_for(call, workspace, Job::gradients);
  workspace.cover(same_memory);
  const Kept kept = take_checkpoints(call.keeps_states() ? arenas.saved : workspace, call);

  return [=](void* stream) {
    const Ends forwards{.start = call.h0, .finish = {}};
    const Ends backwards{.start = call.dht, .finish = call.dh0, .backward = true};
    const BackwardSweep sweep{sweep_of(driver, call, aligned, backwards, kept),
                              aligned.d_o.map(),
                              aligned.dq.map(),
                              aligned.dk.map(),
                              aligned.dv.map(),
                              dg.tensor(),
                              key_sums};
    aligned.copy_in(stream);
    key_sums.reset(stream);
    if (!call.keeps_states()) {
      recomputing.run(without_outputs(sweep_of(recomputing, call, aligned, forwards, kept)),
                      stream);
    }
    driver.run(sweep, carrying_E(sweep), stream);
    dg.copy_out(stream);
    aligned.copy_out(call, stream, call.dg);
  };
}

/// The checkpoints and the parts of dq and dk take much memory.
Launches backward(const Call& call, Arenas& arenas) {
  const PanelGrid grid = grid_of(call);
  if (grid.key_parts() == 1 || call.keeps_states()) return backward_at_once(call, arenas);
  return in_halves(call, arenas, grid.blocks_per_key_head(), backward_at_once);
}

std::string describe(const Call& call) {
  return describe_chunked({panel_shape(call.shape.K).key_tiles, kPanels},
                          strategy_of(call, Job::outputs));
}

}  // namespace

Kernels<Call> kernels_in(cuda::Form /*form*/) { return {describe, forward, backward}; }

}  // namespace chunkwise::kernels::simple_gla::CW_RUNG
