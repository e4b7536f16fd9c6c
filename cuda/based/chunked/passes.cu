// Based's passes on the tensor cores, in the chunked and the parallel form. A backward pass finds o
// and z again, so a forward pass keeps nothing. The labels are those of docs/based.md.
#include "cuda/based/chunked/features.cuh"
#include "cuda/based/chunked/numerator.cuh"
#include "cuda/based/chunked/sweeps.cuh"
#include "cuda/io/aligned.cuh"
#include "cuda/parallel/sum.cuh"

namespace chunkwise::kernels::based::CW_RUNG {
namespace {

std::int64_t slices_of(const Call& call) { return divide_up(call.shape.V, kTile); }

/// Runs chunked sweeps. If sequences are split, link() must first find where their segments start.
class Sweeper {
 public:
  Sweeper(const Call& call, const AlignedVectors& aligned, Arena& workspace)
      : call_(call),
        aligned_(aligned),
        split_(split_of(call, slices_of(call))),
        linked_(take_per_slot(workspace)) {}

  States take_per_slot(Arena& workspace) const {
    const core::Shape& shape = call_.shape;
    return take_states(workspace, split_.slots, shape.H, based_features(shape.K), shape.V + 1);
  }

  Sweep forwards(const States& start, const States& finish) const {
    Sweep sweep = between(aligned_.q, aligned_.k, {aligned_.v.map(), {}, 1});
    sweep.carries = {start, finish, linked_, {}, false};
    return sweep;
  }

  Sweep backwards(const Extended& N, const States& linked) const {
    Sweep sweep = between(aligned_.k, aligned_.q, N);
    std::swap(sweep.query_map, sweep.key_map);
    sweep.carries = {call_.dht, call_.dh0, linked, {}, true};
    return sweep;
  }

  void link(Sweep sweep, Finds finds, void* stream) const {
    if (split_.slots == 0) return;
    sweep.summarize = true;
    launch_values({sweep, finds}, call_.q.dtype, stream);
    linear::link_decayed(split_, sweep.carries, {}, sweep.heads, stream);
  }

 private:
  Sweep between(const AlignedCopy& query, const AlignedCopy& key, const Extended& value) const {
    return {scheduler_of(call_, split_, slices_of(call_)),
            query.map(),
            key.map(),
            value,
            FeatureMap::of_queries(call_),
            FeatureMap::of_keys(),
            static_cast<int>(call_.shape.K),
            static_cast<int>(call_.shape.V),
            call_.scale()};
  }

  Call call_;
  AlignedVectors aligned_;
  Split split_;
  States linked_;
};

Launches chunked_forward(const Call& call, Arenas& arenas) {
  const auto aligned = AlignedVectors::forward(arenas.workspace, call);
  const Sweeper sweeper(call, aligned, arenas.workspace);
  // All slices of a head read the last column of h0. If ht is h0, one may already have written it.
  const bool copies_h0 = call.h0.first.K > 0 && slices_of(call) > 1;
  const States h0 = copies_h0 ? take_states(arenas.workspace, call.shape.N, call.shape.H,
                                            call.h0.first.K, call.h0.first.V)
                              : call.h0;

  return [=](void* stream) {
    aligned.copy_in(stream);
    if (copies_h0) copy_states(h0, call.h0, call.shape.N, call.shape.H, stream);
    const Sweep sweep = sweeper.forwards(h0, call.ht);
    sweeper.link(sweep, Finds::outputs, stream);
    launch_values({sweep, Finds::outputs, aligned.o.map(), call.z, call.use_norm}, call.q.dtype,
                  stream);
    aligned.copy_out(call, stream, call.z);
  };
}

Launches chunked_backward(const Call& call, Arenas& arenas) {
  const auto aligned = AlignedVectors::backward(arenas.workspace, call, slices_of(call));
  const Sweeper sweeper(call, aligned, arenas.workspace);
  const Numerator numerator(call, slices_of(call), arenas.workspace);
  const States linked_back = sweeper.take_per_slot(arenas.workspace);

  return [=](void* stream) {
    const DType dtype = call.q.dtype;
    const Extended N{aligned.d_o.map(), numerator.dz, 0, numerator.weights};
    const Sweep forwards = sweeper.forwards(call.h0, {});
    const Sweep backwards = sweeper.backwards(N, linked_back);
    aligned.copy_in(stream);
    sweeper.link(forwards, call.use_norm ? Finds::exact_summary : Finds::outputs, stream);
    if (call.use_norm) {  // (B8)
      const Extended given{N.map, call.dz, 0};
      launch_values(
          {forwards, Finds::numerator, {}, numerator.weights, true, given, numerator.dz_parts},
          dtype, stream);
      numerator.add_parts(stream);
    }
    // Each sweep starts where the last one ended, which is still in the L2 cache.
    sweeper.link(backwards, Finds::dv, stream);
    launch_gradients({backwards, forwards.value, aligned.dk.map()}, dtype, stream);  // (B12)
    launch_gradients({forwards, N, aligned.dq.map(), call.use_norm, call.dz}, dtype,
                     stream);                                                // (B11)
    launch_values({backwards, Finds::dv, aligned.dv.map()}, dtype, stream);  // (B10)
    aligned.copy_out(call, stream);
  };
}

std::string describe(const Call& call) {
  return describe_chunked(kUsedSlots, kTile, split_of(call, slices_of(call)));
}

using linear::launch_parallel;
using linear::ParallelSum;
using linear::Weight;

ParallelSum parallel_sum(const Call& call, Weight weight, const AlignedCopy& query,
                         const AlignedCopy& key, const Tokens& value, const Tokens& out,
                         bool backwards) {
  return {query.tensor(), key.tensor(), value,          out,
          backwards,      weight,       call.sequences, call.scale()};
}

Launches parallel_forward(const Call& call, Arenas& arenas) {
  linear::check_parallel_blocks(call);
  const auto aligned = AlignedVectors::forward(arenas.workspace, call);
  return [=](void* stream) {
    aligned.copy_in(stream);
    ParallelSum sum = parallel_sum(call, Weight::taylor, aligned.q, aligned.k, aligned.v.tensor(),
                                   aligned.o.tensor(), false);
    sum.normalize = call.use_norm;
    sum.z = call.z;
    launch_parallel(sum, stream);  // (B1)
    aligned.copy_out(call, stream, call.z);
  };
}

Launches parallel_backward(const Call& call, Arenas& arenas) {
  linear::check_parallel_blocks(call);
  const auto aligned = AlignedVectors::backward(arenas.workspace, call);
  const Numerator numerator(call, 1, arenas.workspace);

  return [=](void* stream) {
    const Tokens& d_o = aligned.d_o.tensor();
    aligned.copy_in(stream);
    if (call.use_norm) {
      ParallelSum sum = parallel_sum(call, Weight::numerator, aligned.q, aligned.k, {}, {}, false);
      sum.left = d_o;
      sum.right = aligned.v.tensor();
      sum.weights = numerator.weights;
      sum.dz = numerator.dz;
      sum.callers_dz = call.dz;
      launch_parallel(sum, stream);  // (B8)
    }
    ParallelSum dq = parallel_sum(call, Weight::slope, aligned.q, aligned.k, aligned.k.tensor(),
                                  aligned.dq.tensor(), false);
    ParallelSum dk = parallel_sum(call, Weight::slope, aligned.k, aligned.q, aligned.q.tensor(),
                                  aligned.dk.tensor(), true);
    ParallelSum dv =
        parallel_sum(call, Weight::taylor, aligned.k, aligned.q, d_o, aligned.dv.tensor(), true);
    dq.left = dk.right = d_o;
    dq.right = dk.left = aligned.v.tensor();
    dq.weights = dk.weights = dv.weights = numerator.weights;
    dq.dz = dk.dz = numerator.dz;
    launch_parallel(dq, stream);  // (B11)
    launch_parallel(dk, stream);  // (B12)
    launch_parallel(dv, stream);  // (B10)
    aligned.copy_out(call, stream);
  };
}

}  // namespace

Kernels<Call> kernels_in(cuda::Form form) {
  if (form == cuda::Form::chunked) return {describe, chunked_forward, chunked_backward};
  return {describe_parallel<Call>, parallel_forward, parallel_backward};
}

}  // namespace chunkwise::kernels::based::CW_RUNG
