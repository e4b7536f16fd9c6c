// Retention's passes on the tensor cores, in the chunked and the parallel form.
#include <algorithm>

#include "cuda/io/aligned.cuh"
#include "cuda/parallel/sum.cuh"
#include "cuda/retention/attention_map.cuh"
#include "cuda/retention/chunked/sweep.cuh"

namespace chunkwise::kernels::retention::CW_RUNG {
namespace {

/// Runs chunked sweeps. If sequences are split, a sweep first summarizes and links their segments.
class Sweeper {
 public:
  Sweeper(const Call& call, Arena& workspace)
      : call_(call),
        split_(split_for(call)),
        linked_(take_states(workspace, split_.slots, call.shape.H, call.shape.K, call.shape.V)) {}

  static Split split_for(const Call& call) {
    const auto [K, V] = std::pair{call.shape.K, call.shape.V};
    return split_of(call, std::max(slices_for(K, V), slices_for(V, K)));
  }

  /// The sweeps for dq and dk see the state transposed. Those for dk and dv have the same state, so
  /// the second of them finds it `linked_already`.
  void run(const Roles<AlignedCopy>& roles, bool transposed, bool linked_already,
           void* stream) const {
    const Tokens& key = roles.key.given();
    ChunkedSweep sweep{
        scheduler_of(call_, split_, slices_for(key.width, roles.value.given().width)),
        roles.query.map(),
        roles.key.map(),
        roles.value.map(),
        roles.out.map(),
        call_.decays,
        call_.scale()};
    sweep.key_slices = key_slices_for(key.width);
    sweep.carries = {roles.start,
                     roles.finish,
                     transposed ? linked_.transposed() : linked_,
                     {},
                     roles.backwards};
    if (split_.slots > 0 && !linked_already) {
      ChunkedSweep summary = sweep;
      summary.summarize = true;
      launch_chunked(summary, key.dtype, key_tiles_for(key.width), stream);
      linear::link_decayed(split_, sweep.carries, call_.decays, sweep.heads, stream);
    }
    launch_chunked(sweep, key.dtype, key_tiles_for(key.width), stream);
  }

 private:
  Call call_;
  Split split_;
  States linked_;
};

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
  const auto aligned =
      AlignedVectors::forward(arenas.workspace, call, key_slices_for(call.shape.K));
  const Sweeper sweeper(call, arenas.workspace);
  return forward_with(call, aligned, [=](void* stream) {
    sweeper.run(output_sweep(aligned, call), false, false, stream);
  });
}

Launches chunked_backward(const Call& call, Arenas& arenas) {
  const auto aligned = AlignedVectors::backward(
      arenas.workspace, call, key_slices_for(call.shape.V), key_slices_for(call.shape.K));
  const Sweeper sweeper(call, arenas.workspace);
  return [=](void* stream) {
    const auto [dq, dk, dv] = gradient_sweeps(aligned, call);
    aligned.copy_in(stream);
    sweeper.run(dq, true, false, stream);
    sweeper.run(dk, true, false, stream);
    sweeper.run(dv, false, true, stream);
    aligned.copy_out(call, stream);
  };
}

std::string describe(const Call& call) {
  return describe_chunked(kTile * key_tiles_for(call.shape.K), kTile * kValueTiles,
                          Sweeper::split_for(call));
}

/// (R3)
void sum_in_parallel(const Roles<AlignedCopy>& roles, const Call& call, void* stream) {
  linear::launch_parallel(
      {roles.query.tensor(), roles.key.tensor(), roles.value.tensor(), roles.out.tensor(),
       roles.backwards, linear::Weight::decayed, call.sequences, call.scale(), call.decays},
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
