// IPLR's chunked passes. The forward pass is one sweep, and the backward pass six. Only U and Z
// pass between those: no chunk's state is ever stored. At the automatic checkpoint level the
// forward pass keeps U, which saves the first of the six.
#include <algorithm>

#include "cuda/io/aligned.cuh"
#include "cuda/iplr/chunked/sweep.cuh"
#include "cuda/sweep/driver.cuh"

namespace chunkwise::kernels::iplr::CW_RUNG {
namespace {

/// With `is_shared`, the cuts also suit the backward pass's sweeps.
Strategy strategy_of(const Call& call, bool is_shared) {
  constexpr Latency kSweep{2.1f, 4.2f, 5.0f};
  constexpr Latency kSummary{1.7f, 3.1f, 4.0f};  // Of Psi, and again of Phi.
  const auto [K, V] = std::pair{call.shape.K, call.shape.V};
  const BlockShape block = block_shape(K);
  const int slices = std::max(block.slices(K, V), block_shape(V).slices(V, K));
  Costs costs = forward_costs(
      chunk_cost(kSweep.at(block.key_tiles), 4 * block.key_tiles + 2 * block.value_tiles),
      chunk_cost(2 * kSummary.at(block.key_tiles), 3 * block.key_tiles + block.value_tiles));
  costs.link = kMatrixLink;
  if (is_shared) {
    costs.sweep = costs.sweep + costs.sweep;  // Two reading sweeps take as long as one that solves.
    costs.ends = kHalfEnds;
  }
  return strategy_for(call, {call.shape.HV * slices, costs});
}

Driver driver_for(const Call& call, Arena& workspace, bool is_shared, Arena* saved = nullptr) {
  return {
      call, strategy_of(call, is_shared), workspace, call.shape.K, call.shape.V, Transition::found,
      saved};
}

Arena* place_of_links(const Call& call, Arenas& arenas) {
  return call.keeps_what_pays() ? &arenas.saved : nullptr;
}

/// The call with each tensor where a TileLoader can reach it.
struct AlignedCall {
  AlignedVectors vectors;
  AlignedCopy a, b;
  AlignedCopy da{}, db{};

  AlignedCall(const Call& call, const AlignedVectors& common, Arena& arena)
      : vectors(common),
        a(AlignedCopy::vectors(arena, call.a)),
        b(AlignedCopy::vectors(arena, call.b)) {}

  /// Copies the inputs that are not aligned, and returns the call that reads the copies.
  Call begin(Call call, void* stream) const {
    vectors.copy_in(stream);
    a.copy_in(stream);
    b.copy_in(stream);
    vectors.substitute_in(call);
    call.a = a.tensor();
    call.b = b.tensor();
    call.da = da.tensor();
    call.db = db.tensor();
    return call;
  }

  void end(const Call& call, void* stream) const {
    da.copy_out(stream);
    db.copy_out(stream);
    vectors.copy_out(call, stream, da.given(), db.given());
  }
};

/// A sweep that does not solve sees the state transposed.
ChunkedSweep sweep_of(const Driver& driver, const SweepTensors& t) {
  const bool solves = t.direction.solves;
  const Ends ends{t.start, t.finish, t.direction.backwards(), /*transposed=*/!solves};
  return {driver.sweep(block_shape(t.key.width), t.key.width, t.value.width, ends),
          TileLoader(t.query),
          TileLoader(t.key),
          TileLoader(t.value),
          TileLoader(t.a),
          TileLoader(t.b),
          TileLoader(t.u),
          TileLoader(t.out),
          t.direction,
          Scaling::of(t.direction),
          /*writes_out=*/t.out.width > 0,
          /*writes_u=*/solves && t.u.width > 0};
}

bool keeps_U(const Call& call) { return call.keeps_what_pays() && call.keeps_states(); }

/// U or Z.
struct Solution {
  Tokens tensor{};
  TileUnits units{};

  static Solution take(Arena& arena, const Call& call) {
    return {take_tokens(arena, call.v, call.v.heads, round_up(call.v.width, 8), call.v.dtype),
            TileUnits::take(arena, call)};
  }
};

Launches forward(const Call& call, Arenas& arenas) {
  const AlignedCall aligned(call, AlignedVectors::forward(arenas.workspace, call),
                            arenas.workspace);
  const Driver driver =
      driver_for(call, arenas.workspace, call.keeps_what_pays(), place_of_links(call, arenas));
  const Solution U = keeps_U(call) ? Solution::take(arenas.saved, call) : Solution{};
  return [=](void* stream) {
    SweepTensors tensors = output_sweep(aligned.begin(call, stream));
    tensors.u = U.tensor;
    ChunkedSweep sweep = sweep_of(driver, tensors);
    sweep.u_units = U.units;
    driver.run(sweep, stream);
    aligned.end(call, stream);
  };
}

Launches backward(const Call& call, Arenas& arenas) {
  Arena& workspace = arenas.workspace;
  // The sweeps for dq, dk, da and db have V-sized keys. Over 256, two blocks each find a part.
  const int parts = block_shape(call.shape.V).key_slices(call.shape.V);
  AlignedCall aligned(call, AlignedVectors::backward(workspace, call, parts), workspace);
  aligned.da = AlignedCopy::vectors(workspace, call.da, parts);
  aligned.db = AlignedCopy::vectors(workspace, call.db, parts);
  const Driver forwards =
      driver_for(call, workspace, /*is_shared=*/true, place_of_links(call, arenas));
  const Driver backwards = driver_for(call, workspace, /*is_shared=*/true);
  const Solution U = Solution::take(keeps_U(call) ? arenas.saved : workspace, call);
  const Solution Z = Solution::take(workspace, call);

  return [=](void* stream) {
    const Call usable = aligned.begin(call, stream);
    const auto units_of = [&](const Tokens& tensor) {
      if (tensor.data == U.tensor.data) return U.units;
      return tensor.data == Z.tensor.data ? Z.units : TileUnits{};
    };
    const auto sweep = [&](const SweepTensors& t) {
      ChunkedSweep chunked = sweep_of(t.direction.backwards() ? backwards : forwards, t);
      chunked.query_units = units_of(t.query);
      chunked.b_units = units_of(t.b);
      chunked.u_units = units_of(t.u);
      return chunked;
    };
    const auto [for_U, for_Z] = solving_sweeps(usable, U.tensor, Z.tensor);
    keeps_U(call) ? forwards.plan(sweep(for_U), stream)
                  : forwards.resume(sweep(for_U), stream);  // (S1)
    backwards.run(sweep(for_Z), stream);
    // These carry the same two states, so they start from the same links.
    const auto [dq, da, dk, db] = reading_sweeps(usable, U.tensor, Z.tensor);
    Driver::run_again(sweep(dq), sweep(da), stream);
    Driver::run_again(sweep(dk), sweep(db), stream);
    aligned.end(call, stream);
  };
}

std::string describe(const Call& call) {
  return describe_chunked(block_shape(call.shape.K), strategy_of(call, call.keeps_what_pays()));
}

}  // namespace

Kernels<Call> kernels_in(cuda::Form /*form*/) { return {describe, forward, backward}; }

}  // namespace chunkwise::kernels::iplr::CW_RUNG
