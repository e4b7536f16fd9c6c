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
#include "cuda/runtime/dispatch.hpp"

namespace chunkwise::kernels::delta_rule::CW_RUNG {
namespace {

/// How a call is divided among blocks. Both passes divide it alike.
struct Division {
  BlockShape block;
  int slices;
  Split split;

  explicit Division(const Call& call)
      : block(block_shape(call.shape.K)),
        slices(block.slices_of(call.shape.V)),
        split(split_of(call, slices)) {}
};

/// What a sweep back needs from a sweep forward.
struct Kept {
  Checkpoints checkpoints;
  States transitions;  ///< Phi' of each segment.
};

Kept take_kept(Arena& arena, const Call& call, const Division& division) {
  const auto [key_tiles, value_tiles] = division.block;
  const std::int64_t heads = call.shape.HV;
  const std::int64_t slice_bytes = Checkpoints::kTileBytes * key_tiles * value_tiles;
  const std::int64_t head_bytes = Checkpoints::kInverseBytes + division.slices * slice_bytes;
  auto* const data = arena.take<std::byte>(call.sequences.chunk_numbers() * heads * head_bytes);
  return {{data, heads, slice_bytes, head_bytes},
          take_states(arena, division.split.slots, heads, call.shape.K, call.shape.K)};
}

/// The sweeps of one pass, and the workspace that they share.
class Sweeps {
 public:
  Sweeps(const Call& call, Arena& workspace)
      : call_(call),
        division_(call),
        q_(AlignedCopy::vectors(workspace, call.q)),
        k_(AlignedCopy::vectors(workspace, call.k)),
        v_(AlignedCopy::vectors(workspace, call.v)),
        linked_(take_per_slot(workspace, call.shape.V)),
        transitions_(take_per_slot(workspace, call.shape.K)) {}

  const Division& division() const { return division_; }

  /// Stages the inputs, and returns what every sweep is told.
  Sweep begin(const Checkpoints& checkpoints, void* stream) const {
    for (const AlignedCopy* input : {&q_, &k_, &v_}) input->copy_in(stream);
    return {scheduler_of(call_, division_.split, division_.slices),
            q_.map(),
            k_.map(),
            v_.map(),
            call_.beta,
            call_.g,
            checkpoints,
            call_.scale(),
            call_.gated,
            call_.normalize};
  }

  /// Without `o`, it leaves only the checkpoints.
  void forward(const Sweep& base, const AlignedCopy* o, const States& mirrored,
               void* stream) const {
    ForwardSweep sweep{base, o ? o->map() : TileLoader{}, mirrored};
    sweep.carries = {call_.h0, o ? call_.ht : States{}, linked_, transitions_};
    if (division_.split.slots > 0) {
      ForwardSweep summary = summary_of(sweep, division_.block);
      summary.checkpoints = {};
      launch_forward(summary, false, call_.q.dtype, division_.block, stream);
      link_segments(sweep.split, sweep.carries, sweep.heads, stream);
    }
    launch_forward(sweep, o != nullptr, call_.q.dtype, division_.block, stream);
  }

  void backward(BackwardSweep sweep, const States& mirrored, void* stream) const {
    sweep.carries = {call_.dht, call_.dh0, linked_, mirrored, true};
    if (division_.split.slots > 0) {
      BackwardSweep summary = sweep;
      summary.summarize = true;
      launch_backward(summary, call_.q.dtype, division_.block, stream);
      link_segments(sweep.split, sweep.carries, sweep.heads, stream);
    }
    launch_backward(sweep, call_.q.dtype, division_.block, stream);
  }

 private:
  States take_per_slot(Arena& arena, std::int64_t columns) const {
    return take_states(arena, division_.split.slots, call_.shape.HV, call_.shape.K, columns);
  }

  Call call_;
  Division division_;
  AlignedCopy q_, k_, v_;
  States linked_, transitions_;
};

bool keeps_states(const Call& call) { return call.options.checkpoint_level == 0; }

Launches forward(const Call& call, Arenas& arenas) {
  const Sweeps sweeps(call, arenas.workspace);
  const AlignedCopy o = AlignedCopy::vectors(arenas.workspace, call.o);
  const Kept kept = keeps_states(call) ? take_kept(arenas.saved, call, sweeps.division()) : Kept{};

  return [=](void* stream) {
    sweeps.forward(sweeps.begin(kept.checkpoints, stream), &o, kept.transitions, stream);
    o.copy_out(stream);
    finish_forward(call, stream);
  };
}

Launches backward_at_once(const Call& call, Arenas& arenas) {
  Arena& workspace = arenas.workspace;
  const Sweeps sweeps(call, workspace);
  const Division& division = sweeps.division();
  const Kept kept = take_kept(keeps_states(call) ? arenas.saved : workspace, call, division);
  const AlignedCopy d_o = AlignedCopy::vectors(workspace, call.d_o);
  const AlignedCopy dq = AlignedCopy::vectors(workspace, call.dq, call.group() * division.slices);
  const AlignedCopy dk = AlignedCopy::vectors(workspace, call.dk, call.group() * division.slices);
  const AlignedCopy dv = AlignedCopy::vectors(workspace, call.dv);
  const AlignedCopy dbeta = AlignedCopy::scalars(workspace, call.dbeta, division.slices);
  const AlignedCopy dg = AlignedCopy::scalars(workspace, call.dg, division.slices);

  return [=](void* stream) {
    const Sweep base = sweeps.begin(kept.checkpoints, stream);
    d_o.copy_in(stream);
    if (!keeps_states(call)) sweeps.forward(base, nullptr, kept.transitions, stream);
    sweeps.backward({base, d_o.map(), dq.map(), dk.map(), dv.map(), dbeta.tensor(), dg.tensor()},
                    kept.transitions, stream);
    const bool finished = finishes_norms(division.block);
    dq.copy_out(stream, finished ? Tokens{} : call.raw(call.q));
    dk.copy_out(stream, finished ? Tokens{} : call.raw(call.k));
    for (const AlignedCopy* result : {&dv, &dbeta, &dg}) result->copy_out(stream);
    finish_backward(call, stream, call.dbeta, call.dg);
  };
}

/// Parts of dq and dk take much memory. If half the heads fill the GPU, the halves take turns in
/// it.
Launches backward(const Call& call, Arenas& arenas) {
  const std::int64_t parts = call.group() * Division(call).slices;
  const std::int64_t half = call.shape.H / 2;
  const bool half_fills_gpu = 10 * call.shape.N * half * parts >= 9 * std::int64_t{call.gpu.sms};
  if (parts == 1 || !half_fills_gpu || keeps_states(call)) return backward_at_once(call, arenas);
  return in_turn(arenas, [&](int turn, Arenas& shared) {
    const Call part =
        turn == 0 ? call.some_heads(0, half) : call.some_heads(half, call.shape.H - half);
    return backward_at_once(part, shared);
  });
}

std::string describe(const Call& call) {
  const auto [block, slices, split] = Division(call);
  return describe_chunked(kTile * block.key_tiles, kTile * block.value_tiles, split);
}

}  // namespace

Kernels<Call> chunked_kernels() { return {describe, forward, backward}; }

}  // namespace chunkwise::kernels::delta_rule::CW_RUNG
