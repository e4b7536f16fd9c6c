// Which sweeps make up each chunked pass, and the memory between them.
//
//     forward    sweep
//     backward   sweep for checkpoints, and sweep back
//
// If the forward pass keeps the states, it writes the checkpoints itself. Whichever sweep writes
// them also keeps each segment's Phi, so the sweep back is cut alike and finds only its Psi.
#include <string>

#include "cuda/delta_rule/chunked/strategy.cuh"
#include "cuda/delta_rule/chunked/sweep.cuh"
#include "cuda/io/aligned.cuh"

namespace chunkwise::kernels::delta_rule::CW_RUNG {
namespace {

/// What a backward sweep needs from a forward sweep.
struct ForBackward {
  Kept checkpoints;
  States transitions;  ///< Phi' of each segment.

  static ForBackward take(Arena& arena, const Call& call, const Strategy& strategy) {
    return {Kept::take(arena, call, block_shape(call.shape.K)),
            take_transitions(arena, strategy.split_slots, call.shape.HV, call.shape.K)};
  }
};

/// One sweep's plan, and its arguments.
class Sweeper {
 public:
  Sweeper(const Call& call, const AlignedVectors& inputs, const Strategy& strategy,
          Transition transition, Arena& workspace)
      : call_(call),
        inputs_(inputs),
        driver_(call, strategy, workspace, call.shape.K, call.shape.V, transition) {}

  /// Without `o`, it writes only the checkpoints. Summaries always have blocks of the full width.
  void forward(BlockShape block, const ForBackward& kept, const AlignedCopy* o,
               void* stream) const {
    const auto with = [&](BlockShape shape) {
      return ForwardSweep{between(shape, {call_.h0, o ? call_.ht : States{}}, kept),
                          o != nullptr,
                          o ? o->map() : TileLoader{},
                          kept.transitions,
                          call_.gate_activation,
                          call_.beta_activation};
    };
    const ForwardSweep sweep = with(block);
    const BlockShape wide = block_shape(call_.shape.K);
    driver_.run(sweep, block.value_tiles == wide.value_tiles ? sweep : with(wide), stream);
  }

  Sweep backward(const ForBackward& kept, const ActivatedGates& gates) const {
    Sweep sweep = between(block_shape(call_.shape.K),
                          {.start = call_.dht, .finish = call_.dh0, .backward = true}, kept);
    sweep.carries.transitions = kept.transitions;
    sweep.beta = gates.beta();
    sweep.decay.g = gates.g();
    return sweep;
  }

  const Driver& driver() const { return driver_; }

 private:
  Sweep between(BlockShape block, const Ends& ends, const ForBackward& kept) const {
    return {driver_.sweep(block, call_.shape.K, call_.shape.V, ends, call_.decay),
            inputs_.q.map(),
            inputs_.k.map(),
            inputs_.v.map(),
            call_.beta,
            kept.checkpoints.sliced_for(block),
            call_.scale(),
            call_.normalize};
  }

  Call call_;
  AlignedVectors inputs_;
  Driver driver_;
};

Launches forward(const Call& call, Arenas& arenas) {
  const Choice choice = choose_for_forward(call);
  const auto inputs = AlignedVectors::inputs(arenas.workspace, call);
  const Sweeper sweeper(call, inputs, choice.strategy, Transition::found, arenas.workspace);
  const AlignedCopy o = AlignedCopy::vectors(arenas.workspace, call.o);
  const auto kept =
      call.keeps_states() ? ForBackward::take(arenas.saved, call, choice.strategy) : ForBackward{};

  return [=](void* stream) {
    inputs.copy_in(stream);
    sweeper.forward(choice.block, kept, &o, stream);
    o.copy_out(stream);
    finish_forward(call, stream);
  };
}

/// The blocks that each find a part of one head of dq and dk.
std::int64_t parts_of(const Call& call) { return call.group() * slices_of(call); }

std::int64_t stored_parts(const Call& call) { return SerialSums::runs_of(parts_of(call)); }

Launches backward_at_once(const Call& call, Arenas& arenas) {
  Arena& workspace = arenas.workspace;
  const auto inputs = AlignedVectors::inputs(workspace, call);
  const Strategy forwards = choose_for_both_passes(call, /*backward=*/false).strategy;
  const Strategy backwards = choose_for_both_passes(call, /*backward=*/true).strategy;
  Arena same_memory = workspace;  // The two sweeps run one after the other.
  const Sweeper recomputing(call, inputs, forwards, Transition::found, same_memory);
  const Sweeper sweeper(call, inputs, backwards, Transition::given, workspace);
  if (!call.keeps_states()) workspace.cover(same_memory);
  const int slices = slices_of(call);
  const auto kept =
      ForBackward::take(call.keeps_states() ? arenas.saved : workspace, call, forwards);
  const AlignedCopy d_o = AlignedCopy::vectors(workspace, call.d_o);
  const AlignedCopy dq = AlignedCopy::vectors(workspace, call.dq, stored_parts(call));
  const AlignedCopy dk = AlignedCopy::vectors(workspace, call.dk, stored_parts(call));
  const AlignedCopy dv = AlignedCopy::vectors(workspace, call.dv);
  const SerialSums key_sums(workspace, call, call.shape.H, parts_of(call));
  const Gating gating = call.gating();
  const ActivatedGates gates(gating, workspace);
  const GateGradients d_gates = slices == 1 && !gating.has_activation()
                                    ? GateGradients(gating)
                                    : GateGradients(gating, call.sequences, slices, workspace);

  return [=](void* stream) {
    inputs.copy_in(stream);
    d_o.copy_in(stream);
    gates.copy_in(stream);
    key_sums.reset(stream);
    if (!call.keeps_states())
      recomputing.forward(block_shape(call.shape.K), kept, /*o=*/nullptr, stream);
    sweeper.driver().run(BackwardSweep{sweeper.backward(kept, gates), d_o.map(), dq.map(), dk.map(),
                                       dv.map(), d_gates.dbeta(), d_gates.dg(), key_sums},
                         stream);
    const bool finished = finishes_norms(key_tiles_for(call.shape.K));
    dq.copy_out(stream, finished ? Tokens{} : call.raw(call.q));
    dk.copy_out(stream, finished ? Tokens{} : call.raw(call.k));
    dv.copy_out(stream);
    d_gates.copy_out(stream);
    finish_backward(call, stream, call.dbeta, call.dg);
  };
}

/// The parts of dq and dk take much memory.
Launches backward(const Call& call, Arenas& arenas) {
  if (stored_parts(call) == 1 || call.keeps_states()) return backward_at_once(call, arenas);
  return in_halves(call, arenas, parts_of(call), backward_at_once);
}

std::string describe(const Call& call) {
  const Choice choice = choose_for_forward(call);
  return describe_chunked(choice.block, choice.strategy);
}

}  // namespace

Kernels<Call> kernels_in(cuda::Form /*form*/) { return {describe, forward, backward}; }

}  // namespace chunkwise::kernels::delta_rule::CW_RUNG
