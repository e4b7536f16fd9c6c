// Which sweeps make up each chunked pass, and the memory between them.
//
//     forward    [summarize, link]   sweep
//     backward   [summarize, link]   sweep for checkpoints   [summarize, link]   sweep back
//
// The steps in brackets run only if sequences are split. At checkpoint level 0 the forward pass
// writes the checkpoints, and the backward pass skips its first half.
#include <string>

#include "cuda/delta_rule/call.cuh"
#include "cuda/delta_rule/chunked/sweep.cuh"
#include "cuda/io/aligned.cuh"
#include "cuda/sweep/driver.cuh"

namespace chunkwise::kernels::delta_rule::CW_RUNG {
namespace {

/// The blocks of each head.
int slices_of(const Call& call) { return block_shape(call.shape.K).value_slices(call.shape.V); }

/// Both passes split a call alike.
Split split_for(const Call& call) { return split_of(call, slices_of(call)); }

/// What a backward sweep needs from a forward sweep.
struct ForBackward {
  Kept checkpoints;
  States transitions;  ///< Phi' of each segment.

  static ForBackward take(Arena& arena, const Call& call) {
    const std::int64_t K = call.shape.K;
    return {Kept::take(arena, call, block_shape(K)),
            take_states(arena, split_for(call).slots, call.shape.HV, K, K)};
  }
};

/// The sweeps of one pass, and the workspace that they share.
class Sweeps {
 public:
  Sweeps(const Call& call, Arena& workspace)
      : call_(call),
        inputs_(AlignedVectors::inputs(workspace, call)),
        driver_(call, split_for(call), workspace, call.shape.K, call.shape.V, Transition::found) {}

  void copy_in(void* stream) const { inputs_.copy_in(stream); }

  /// Without `o`, it writes only the checkpoints.
  ForwardSweep forward(const ForBackward& kept, const AlignedCopy* o) const {
    return {between({call_.h0, o ? call_.ht : States{}}, kept), o != nullptr,
            o ? o->map() : TileLoader{}, kept.transitions};
  }

  Sweep backward(const ForBackward& kept) const {
    Sweep sweep = between({.start = call_.dht, .finish = call_.dh0, .backward = true}, kept);
    sweep.transition = Transition::given;
    sweep.carries.transitions = kept.transitions;
    return sweep;
  }

 private:
  Sweep between(const Ends& ends, const ForBackward& kept) const {
    const core::Shape& shape = call_.shape;
    return {driver_.sweep(block_shape(shape.K), shape.K, shape.V, ends, call_.decay),
            inputs_.q.map(),
            inputs_.k.map(),
            inputs_.v.map(),
            call_.beta,
            kept.checkpoints,
            call_.scale(),
            call_.normalize};
  }

  Call call_;
  AlignedVectors inputs_;
  Driver driver_;
};

bool keeps_states(const Call& call) { return call.options.checkpoint_level == 0; }

Launches forward(const Call& call, Arenas& arenas) {
  const Sweeps sweeps(call, arenas.workspace);
  const AlignedCopy o = AlignedCopy::vectors(arenas.workspace, call.o);
  const auto kept = keeps_states(call) ? ForBackward::take(arenas.saved, call) : ForBackward{};

  return [=](void* stream) {
    sweeps.copy_in(stream);
    Driver::run(sweeps.forward(kept, &o), stream);
    o.copy_out(stream);
    finish_forward(call, stream);
  };
}

Launches backward_at_once(const Call& call, Arenas& arenas) {
  Arena& workspace = arenas.workspace;
  const Sweeps sweeps(call, workspace);
  const int slices = slices_of(call);
  const auto kept = ForBackward::take(keeps_states(call) ? arenas.saved : workspace, call);
  const AlignedCopy d_o = AlignedCopy::vectors(workspace, call.d_o);
  const AlignedCopy dq = AlignedCopy::vectors(workspace, call.dq, call.group() * slices);
  const AlignedCopy dk = AlignedCopy::vectors(workspace, call.dk, call.group() * slices);
  const AlignedCopy dv = AlignedCopy::vectors(workspace, call.dv);
  const AlignedCopy dbeta = AlignedCopy::scalars(workspace, call.dbeta, slices);
  const AlignedCopy dg = AlignedCopy::scalars(workspace, call.dg, slices);

  return [=](void* stream) {
    sweeps.copy_in(stream);
    d_o.copy_in(stream);
    if (!keeps_states(call)) Driver::run(sweeps.forward(kept, /*o=*/nullptr), stream);
    Driver::run(BackwardSweep{sweeps.backward(kept), d_o.map(), dq.map(), dk.map(), dv.map(),
                              dbeta.tensor(), dg.tensor()},
                stream);
    const bool finished = finishes_norms(key_tiles_for(call.shape.K));
    dq.copy_out(stream, finished ? Tokens{} : call.raw(call.q));
    dk.copy_out(stream, finished ? Tokens{} : call.raw(call.k));
    for (const AlignedCopy* result : {&dv, &dbeta, &dg}) result->copy_out(stream);
    finish_backward(call, stream, call.dbeta, call.dg);
  };
}

/// The parts of dq and dk take much memory. So if half of the heads fill the GPU, the two halves
/// run one after the other, in the same workspace.
Launches backward(const Call& call, Arenas& arenas) {
  const std::int64_t parts = call.group() * slices_of(call);
  const std::int64_t half = call.shape.H / 2;
  const bool half_fills_gpu = 10 * call.shape.N * half * parts >= 9 * std::int64_t{call.gpu.sms};
  if (parts == 1 || !half_fills_gpu || keeps_states(call)) return backward_at_once(call, arenas);
  return one_after_another(arenas, [&](int turn, Arenas& shared) {
    const Call part =
        turn == 0 ? call.some_heads(0, half) : call.some_heads(half, call.shape.H - half);
    return backward_at_once(part, shared);
  });
}

std::string describe(const Call& call) {
  return describe_chunked(block_shape(call.shape.K), split_for(call));
}

}  // namespace

Kernels<Call> kernels_in(cuda::Form /*form*/) { return {describe, forward, backward}; }

}  // namespace chunkwise::kernels::delta_rule::CW_RUNG
