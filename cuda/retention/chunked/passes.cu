// Retention's passes on the tensor cores, in the chunked and the parallel form.
#include <algorithm>

#include "cuda/io/aligned.cuh"
#include "cuda/parallel/sum.cuh"
#include "cuda/retention/attention_map.cuh"
#include "cuda/retention/chunked/sweep.cuh"
#include "cuda/sweep/driver.cuh"

namespace chunkwise::kernels::retention::CW_RUNG {
namespace {

Split split_for(const Call& call) {
  const auto [K, V] = std::pair{call.shape.K, call.shape.V};
  return split_of(call, std::max(block_for(K).slices(K, V), block_for(V).slices(V, K)));
}

Driver driver_for(const Call& call, Arena& workspace) {
  return {call, split_for(call), workspace, call.shape.K, call.shape.V, Transition::decay};
}

/// The sweeps for dq and dk see the state `transposed`.
ChunkedSweep sweep_of(const Driver& driver, const SweepTensors<AlignedCopy>& t, const Call& call,
                      bool transposed = false) {
  const std::int64_t rows = t.key.given().width;
  const Ends ends{t.start, t.finish, t.backwards, transposed};
  return {driver.sweep(block_for(rows), rows, t.value.given().width, ends, call.decay),
          t.query.map(),
          t.key.map(),
          t.value.map(),
          t.out.map(),
          call.scale()};
}

/// How many parts an output has, if the sweep that finds it has keys this wide.
int parts_for(std::int64_t key_width) { return block_for(key_width).key_slices(key_width); }

/// A forward pass, around what computes `o`.
Launches forward_with(const Call& call, const AlignedVectors& aligned, const Launches& outputs) {
  const bool has_map = map_blocks(call) > 0;
  return [=](void* stream) {
    aligned.copy_in(stream);
    outputs(stream);
    if (has_map) write_map(call, aligned.q.tensor(), aligned.k.tensor(), stream);
    aligned.copy_out(call, stream, call.map_by_query());
  };
}

Launches chunked_forward(const Call& call, Arenas& arenas) {
  const auto aligned = AlignedVectors::forward(arenas.workspace, call, parts_for(call.shape.K));
  const Driver driver = driver_for(call, arenas.workspace);
  return forward_with(call, aligned, [=](void* stream) {
    Driver::run(sweep_of(driver, output_sweep(aligned, call), call), stream);
  });
}

Launches chunked_backward(const Call& call, Arenas& arenas) {
  const auto aligned = AlignedVectors::backward(arenas.workspace, call, parts_for(call.shape.V),
                                                parts_for(call.shape.K));
  const Driver driver = driver_for(call, arenas.workspace);
  return [=](void* stream) {
    const auto [dq, dk, dv] = gradient_sweeps(aligned, call);
    aligned.copy_in(stream);
    Driver::run(sweep_of(driver, dq, call, /*transposed=*/true), stream);
    Driver::run(sweep_of(driver, dk, call, /*transposed=*/true), stream);
    launch_sweep(sweep_of(driver, dv, call),
                 stream);  // It has the same state as dk, and its links.
    aligned.copy_out(call, stream);
  };
}

std::string describe(const Call& call) {
  return describe_chunked(block_for(call.shape.K), split_for(call));
}

/// (R3)
void sum_in_parallel(const SweepTensors<AlignedCopy>& roles, const Call& call, void* stream) {
  linear::launch_parallel(
      {roles.query.tensor(), roles.key.tensor(), roles.value.tensor(), roles.out.tensor(),
       roles.backwards, linear::Weight::decayed, call.sequences, call.scale(), call.decay},
      stream);
}

Launches parallel_forward(const Call& call, Arenas& arenas) {
  linear::check_parallel_blocks(call);
  const auto aligned = AlignedVectors::forward(arenas.workspace, call);
  return forward_with(call, aligned, [=](void* stream) {
    sum_in_parallel(output_sweep(aligned, call), call, stream);
  });
}

Launches parallel_backward(const Call& call, Arenas& arenas) {
  linear::check_parallel_blocks(call);
  const auto aligned = AlignedVectors::backward(arenas.workspace, call);
  return [=](void* stream) {
    aligned.copy_in(stream);
    for (const auto& roles : gradient_sweeps(aligned, call)) sum_in_parallel(roles, call, stream);
    aligned.copy_out(call, stream);
  };
}

}  // namespace

Kernels<Call> kernels_in(cuda::Form form) {
  if (form == cuda::Form::chunked) return {describe, chunked_forward, chunked_backward};
  return {describe_parallel<Call>, parallel_forward, parallel_backward};
}

}  // namespace chunkwise::kernels::retention::CW_RUNG
