// Which sweeps make up each chunked pass, and the memory between them.
//
//     forward    [summarize, link]   sweep
//     backward   [summarize, link]   sweep for checkpoints   [summarize, link]   sweep back
//
// The steps in brackets run only if sequences are split. At checkpoint level 0 the forward pass
// writes the checkpoints, and the backward pass skips its first half.
#include <string>

#include "cuda/io/aligned.cuh"
#include "cuda/simple_gla/call.cuh"
#include "cuda/simple_gla/chunked/sweep.cuh"
#include "cuda/sweep/driver.cuh"

namespace chunkwise::kernels::simple_gla::CW_RUNG {
namespace {

PanelGrid grid_of(const Call& call) { return PanelGrid::of(call.shape, call.group()); }

Split split_for(const Call& call) {
  return split_among(call, call.shape.H * grid_of(call).blocks_per_key_head());
}

Driver driver_for(const Call& call, Arena& workspace) {
  return {call, split_for(call), workspace, call.shape.K, call.shape.V, Transition::decay};
}

bool keeps_states(const Call& call) { return call.options.checkpoint_level == 0; }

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
  const Driver driver = driver_for(call, arenas.workspace);
  const Kept kept = keeps_states(call) ? take_checkpoints(arenas.saved, call) : Kept{};

  return [=](void* stream) {
    const Sweep sweep = sweep_of(driver, call, aligned, {call.h0, call.ht}, kept);
    aligned.copy_in(stream);
    Driver::run(ForwardSweep{sweep, /*outputs=*/true, aligned.o.map()}, stream);
    aligned.copy_out(call, stream);
  };
}

Launches backward_at_once(const Call& call, Arenas& arenas) {
  Arena& workspace = arenas.workspace;
  const PanelGrid grid = grid_of(call);
  const auto aligned = AlignedVectors::backward(workspace, call, grid.key_parts(), grid.key_slices);
  const AlignedCopy dg = AlignedCopy::scalars(workspace, call.dg, grid.panels_per_head());
  const Driver driver = driver_for(call, workspace);
  const Kept kept = take_checkpoints(keeps_states(call) ? arenas.saved : workspace, call);

  return [=](void* stream) {
    const Ends forwards{.start = call.h0, .finish = {}};
    const Ends backwards{.start = call.dht, .finish = call.dh0, .backward = true};
    const BackwardSweep sweep{sweep_of(driver, call, aligned, backwards, kept),
                              aligned.d_o.map(),
                              aligned.dq.map(),
                              aligned.dk.map(),
                              aligned.dv.map(),
                              dg.tensor()};
    aligned.copy_in(stream);
    if (!keeps_states(call)) {
      Driver::run(without_outputs(sweep_of(driver, call, aligned, forwards, kept)), stream);
    }
    Driver::link(carrying_E(sweep), stream);
    launch_sweep(sweep, stream);
    dg.copy_out(stream);
    aligned.copy_out(call, stream, call.dg);
  };
}

/// The checkpoints and the parts of dq and dk take much memory.
Launches backward(const Call& call, Arenas& arenas) {
  const PanelGrid grid = grid_of(call);
  if (grid.key_parts() == 1 || keeps_states(call)) return backward_at_once(call, arenas);
  return in_halves(call, arenas, grid.blocks_per_key_head(), backward_at_once);
}

std::string describe(const Call& call) {
  return describe_chunked({panel_shape(call.shape.K).key_tiles, kPanels}, split_for(call));
}

}  // namespace

Kernels<Call> kernels_in(cuda::Form /*form*/) { return {describe, forward, backward}; }

}  // namespace chunkwise::kernels::simple_gla::CW_RUNG
