// Retention's passes on the tensor cores, in the chunked and the parallel form.
#include <algorithm>

#include "cuda/io/aligned.cuh"
#include "cuda/parallel/sum.cuh"
#include "cuda/retention/attention_map.cuh"
#include "cuda/retention/chunked/sweep.cuh"
#include "cuda/sweep/driver.cuh"

namespace chunkwise::kernels::retention::CW_RUNG {
namespace {

/// All of a call's sweeps cut it alike, so the backward pass can start from the forward's links.
Strategy strategy_of(const Call& call) {
  // At 128 rows a block alone takes 1.4, but too few such blocks cannot keep the memory busy.
  constexpr Latency kSweep{1.0f, 1.8f, 2.0f};
  const auto [K, V] = std::pair{call.shape.K, call.shape.V};
  const int slices = std::max(block_for(K).slices(K, V), block_for(V).slices(V, K));
  const int tiles = key_tiles_for(K) + kValueTiles;
  const float latency = kSweep.at(key_tiles_for(K));
  return strategy_for(
      call, {call.shape.HV * slices,
             {chunk_cost(latency, 2 * tiles), chunk_cost(latency / 2, tiles), kHalfEnds}});
}

/// The driver of a sweep forwards may have its links in `saved`.
Driver driver_for(const Call& call, Arenas& arenas, bool forwards) {
  return {call,
          strategy_of(call),
          arenas.workspace,
          call.shape.K,
          call.shape.V,
          Transition::decay,
          forwards && call.keeps_what_pays() ? &arenas.saved : nullptr};
}

/// For the output of a sweep whose state is `rows` x `columns`.
SerialSums sums_for(const Call& call, Arena& workspace, std::int64_t rows, std::int64_t columns) {
  const BlockShape block = block_for(rows);
  return {workspace, call, call.shape.HV, block.key_slices(rows), block.value_slices(columns)};
}

/// How many parts that output is stored in.
std::int64_t parts_for(std::int64_t rows) {
  return SerialSums::runs_of(block_for(rows).key_slices(rows));
}

/// The sweeps for dq and dk see the state `transposed`.
ChunkedSweep sweep_of(const Driver& driver, const SweepTensors<AlignedCopy>& t,
                      const SerialSums& sums, const Call& call, bool transposed = false) {
  const std::int64_t rows = t.key.given().width;
  const Ends ends{t.start, t.finish, t.backwards, transposed};
  return {driver.sweep(block_for(rows), rows, t.value.given().width, ends, call.decay),
          t.query.map(),
          t.key.map(),
          t.value.map(),
          t.out.map(),
          sums,
          call.scale()};
}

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
  const Driver driver = driver_for(call, arenas, /*forwards=*/true);
  const SerialSums sums = sums_for(call, arenas.workspace, call.shape.K, call.shape.V);
  return forward_with(call, aligned, [=](void* stream) {
    sums.reset(stream);
    driver.run(sweep_of(driver, output_sweep(aligned, call), sums, call), stream);
  });
}

Launches chunked_backward(const Call& call, Arenas& arenas) {
  const auto aligned = AlignedVectors::backward(arenas.workspace, call, parts_for(call.shape.V),
                                                parts_for(call.shape.K));
  const Driver forwards = driver_for(call, arenas, /*forwards=*/true);
  const Driver backwards = driver_for(call, arenas, /*forwards=*/false);
  const SerialSums dq_sums = sums_for(call, arenas.workspace, call.shape.V, call.shape.K);
  const SerialSums dk_sums = sums_for(call, arenas.workspace, call.shape.V, call.shape.K);
  const SerialSums dv_sums = sums_for(call, arenas.workspace, call.shape.K, call.shape.V);
  return [=](void* stream) {
    const auto [dq, dk, dv] = gradient_sweeps(aligned, call);
    aligned.copy_in(stream);
    for (const SerialSums& sums : {dq_sums, dk_sums, dv_sums}) sums.reset(stream);
    forwards.resume(sweep_of(forwards, dq, dq_sums, call, /*transposed=*/true), stream);
    backwards.run_both(sweep_of(backwards, dk, dk_sums, call, /*transposed=*/true),
                       sweep_of(backwards, dv, dv_sums, call), stream);
    aligned.copy_out(call, stream);
  };
}

std::string describe(const Call& call) {
  return describe_chunked(block_for(call.shape.K), strategy_of(call));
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
