// Based's passes on the tensor cores, in the chunked and the parallel form. A backward pass finds o
// and z again, so a forward pass keeps nothing. The labels are those of docs/based.md.
#include "cuda/based/chunked/features.cuh"
#include "cuda/based/chunked/numerator.cuh"
#include "cuda/based/chunked/sweeps.cuh"
#include "cuda/io/aligned.cuh"
#include "cuda/parallel/sum.cuh"
#include "cuda/sweep/driver.cuh"

namespace chunkwise::kernels::based::CW_RUNG {
namespace {

std::int64_t slices_of(const Call& call) { return divide_up(call.shape.V, kTile); }

/// A block holds all the features of 64 columns of the state.
constexpr BlockShape kBlock{kFeatureTiles, 1};

enum class Job : std::uint8_t {
  outputs,
  dq,         ///< From states that only an exact summary can give.
  dv_and_dk,  ///< Two sweeps with the same state.
};

Strategy strategy_of(const Call& call, Job job) {
  const ChunkCost summary = chunk_cost(0.95f, 2);
  const Costs costs =
      job == Job::outputs
          ? forward_costs(chunk_cost(1.2f, 3), summary)
          : Costs{job == Job::dq ? chunk_cost(2.0f, 3) : chunk_cost(3.0f, 6), summary, kHalfEnds};
  return strategy_for(
      call,
      {.blocks = call.shape.HV * slices_of(call), .costs = costs, .hands_on = job != Job::dq});
}

/// The state has one more column than the values: the normalizer's.
Driver driver_for(const Call& call, Arena& workspace, Job job) {
  return {call,
          strategy_of(call, job),
          workspace,
          based_features(call.shape.K),
          call.shape.V + 1,
          Transition::decay};
}

Sweep sweep_of(const Driver& driver, const Call& call, const Ends& ends, const AlignedCopy& query,
               const AlignedCopy& key, const ExtendedValues& value) {
  const FeatureMap queries = FeatureMap::of_queries(call);
  const FeatureMap keys = FeatureMap::of_keys();
  return {driver.sweep(kBlock, kUsedSlots, call.shape.V, ends),
          query.map(),
          key.map(),
          value,
          ends.backward ? keys : queries,
          ends.backward ? queries : keys,
          static_cast<int>(call.shape.K),
          static_cast<int>(call.shape.V),
          call.scale()};
}

Sweep forward_sweep(const Driver& driver, const Call& call, const AlignedVectors& aligned,
                    const Ends& ends) {
  return sweep_of(driver, call, ends, aligned.q, aligned.k,
                  {aligned.v.map(), /*extra=*/{}, /*otherwise=*/1});
}

/// The call on the tensors that the sweeps read and write.
Call on_aligned_copies(Call call, const AlignedVectors& aligned) {
  aligned.substitute_in(call);
  return call;
}

Launches chunked_forward(const Call& call, Arenas& arenas) {
  const auto aligned = AlignedVectors::forward(arenas.workspace, call);
  const Driver driver = driver_for(call, arenas.workspace, Job::outputs);
  const FallbackFlags flags(call, arenas.workspace);
  // If ht is h0, the first slice overwrites what the other slices and the fallback still read.
  const States h0_copy =
      take_states(arenas.workspace, call.shape.N, call.shape.H, call.h0.first.K, call.h0.first.V);

  return [=](void* stream) {
    Call usable = on_aligned_copies(call, aligned);
    aligned.copy_in(stream);
    if (call.h0.first.data && call.h0.first.data == call.ht.first.data) {
      copy_states(h0_copy, call.h0, call.shape.N, call.shape.H, stream);
      usable.h0 = h0_copy;
    }
    flags.reset(call, /*has_later_queries=*/call.ht.first.data != nullptr, stream);
    driver.run(ValueSweep{forward_sweep(driver, call, aligned, {usable.h0, call.ht}),
                          Finds::outputs, flags, aligned.o.map(), call.z, call.use_norm},
               stream);
    recompute_forward(usable, flags, stream);
    aligned.copy_out(call, stream, call.z);
  };
}

Launches chunked_backward(const Call& call, Arenas& arenas) {
  const auto aligned = AlignedVectors::backward(arenas.workspace, call, slices_of(call));
  const Driver forward_driver = driver_for(call, arenas.workspace, Job::dq);
  const Numerator numerator(call, slices_of(call), arenas.workspace);
  const Driver backward_driver = driver_for(call, arenas.workspace, Job::dv_and_dk);
  const FallbackFlags flags(call, arenas.workspace);

  return [=](void* stream) {
    const ExtendedValues N{aligned.d_o.map(), numerator.dz, /*otherwise=*/0, numerator.weights};
    const Sweep forwards = forward_sweep(forward_driver, call, aligned, {call.h0, {}});
    const Sweep backwards = sweep_of(backward_driver, call, {call.dht, call.dh0, /*backward=*/true},
                                     aligned.k, aligned.q, N);
    aligned.copy_in(stream);
    flags.reset(call, /*has_later_queries=*/call.dht.first.data != nullptr, stream);
    const ExtendedValues given{N.map, call.dz, /*otherwise=*/0};
    forward_driver.run(GradientSweep{forwards, given, aligned.dq.map(), flags, call.use_norm,
                                     numerator.weights, numerator.dz_parts},
                       ValueSweep{forwards, Finds::exact_summary}, stream);  // (B8), (B11)
    numerator.add_parts(stream);
    backward_driver.run(ValueSweep{backwards, Finds::dv, /*flags=*/{}, aligned.dv.map()},
                        stream);                                                            // (B10)
    Driver::run_again(GradientSweep{backwards, forwards.value, aligned.dk.map()}, stream);  // (B12)
    recompute_backward(on_aligned_copies(call, aligned), flags, numerator.weights, numerator.dz,
                       stream);
    aligned.copy_out(call, stream);
  };
}

std::string describe(const Call& call) {
  return describe_chunked(kUsedSlots, kTile, strategy_of(call, Job::outputs));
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
                                   aligned.o.tensor(), /*backwards=*/false);
    sum.normalize = call.use_norm;
    sum.z = call.z;
    launch_parallel(sum, stream);  // (B1)
    aligned.copy_out(call, stream, call.z);
  };
}

Launches parallel_backward(const Call& call, Arenas& arenas) {
  linear::check_parallel_blocks(call);
  const auto aligned = AlignedVectors::backward(arenas.workspace, call);
  const Numerator numerator(call, /*parts=*/1, arenas.workspace);

  return [=](void* stream) {
    const Tokens& d_o = aligned.d_o.tensor();
    aligned.copy_in(stream);
    if (call.use_norm) {
      ParallelSum sum =
          parallel_sum(call, Weight::numerator, aligned.q, aligned.k, {}, {}, /*backwards=*/false);
      sum.left = d_o;
      sum.right = aligned.v.tensor();
      sum.weights = numerator.weights;
      sum.dz = numerator.dz;
      sum.callers_dz = call.dz;
      launch_parallel(sum, stream);  // (B8)
    }
    ParallelSum dq = parallel_sum(call, Weight::slope, aligned.q, aligned.k, aligned.k.tensor(),
                                  aligned.dq.tensor(), /*backwards=*/false);
    ParallelSum dk = parallel_sum(call, Weight::slope, aligned.k, aligned.q, aligned.q.tensor(),
                                  aligned.dk.tensor(), /*backwards=*/true);
    ParallelSum dv = parallel_sum(call, Weight::taylor, aligned.k, aligned.q, d_o,
                                  aligned.dv.tensor(), /*backwards=*/true);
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
