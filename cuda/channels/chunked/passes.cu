// Which kernels make up each chunked pass, and the memory between them.
//
//     forward    the forward sweep
//     backward   the forward sweep for its trace, the reverse sweep, and the gradients
//
// If the forward pass keeps the states, it writes that trace itself. With few heads,
// prepare.cu comes before the forward sweep, and both sweeps read what it has left.
#include <string>

#include "cuda/channels/chunked/strategy.cuh"
#include "cuda/io/aligned.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {
namespace {

AlignedCopy aligned_gate(Arena& arena, const Tokens& given) {
  return GateLoader::fits(given) ? AlignedCopy::as_it_is(given) : AlignedCopy::padded(arena, given);
}

/// For a tensor that the rule may lack.
AlignedCopy aligned_vectors(Arena& arena, const Tokens& given) {
  return given.width > 0 ? AlignedCopy::vectors(arena, given) : AlignedCopy{};
}

/// The inputs of a call, where the kernels can reach them.
class AlignedInputs {
 public:
  AlignedInputs(Arena& arena, const Call& call)
      : vectors_(AlignedVectors::inputs(arena, call)),
        g_(aligned_gate(arena, call.g)),
        a_(aligned_vectors(arena, call.a)),
        b_(aligned_vectors(arena, call.b)),
        w_(aligned_vectors(arena, call.w)) {}

  /// Copies those that are not aligned.
  Inputs copy_in(const Call& call, void* stream) const {
    vectors_.copy_in(stream);
    for (const AlignedCopy* input : {&g_, &a_, &b_, &w_}) input->copy_in(stream);
    return {
        .keys = {vectors_.q.map(), vectors_.k.map(), a_.map(), b_.map(), GateLoader(g_.tensor())},
        .w = w_.map(),
        .beta = call.beta,
        .rule = call.rule,
        .K = static_cast<int>(call.shape.K),
        .V = static_cast<int>(call.shape.V),
        .scale = call.scale(),
        .normalize = call.normalize,
        .gate_activation = call.gate_activation,
        .beta_activation = call.beta_activation};
  }

  const AlignedCopy& v() const { return vectors_.v; }

 private:
  AlignedVectors vectors_;
  AlignedCopy g_, a_, b_, w_;
};

Trace take_trace(Arena& arena, const Call& call) {
  const Sizes sizes(call);
  const std::int64_t chunks = call.sequences.chunk_numbers();
  const int per_column = sizes.key_tiles + int{sizes.solves};
  const int units = call.q.dtype == DType::float16 ? sizes.value_tiles * sizes.key_tiles : 0;
  return {arena.take_table<Image>(call.shape.HV, chunks, sizes.value_tiles * per_column),
          arena.take_table<Trace::Units>(call.shape.HV, chunks, units), sizes.key_tiles,
          per_column};
}

/// What passes between kernels. A part is null if no later kernel reads it.
struct Kept {
  KeptFactors factors{};
  PreparedChunks prepared{};
  Trace trace{};

  static Kept take(Arena& arena, const Call& call, bool is_prepared, bool for_backward) {
    const Sizes sizes(call);
    const std::int64_t heads = call.shape.HV;
    const std::int64_t chunks = call.sequences.chunk_numbers();
    const int slices = sizes.key_slices();
    Kept kept;
    if (is_prepared) {
      kept.prepared = PreparedChunks::take(arena, heads, chunks, sizes.key_tiles);
    } else if (for_backward) {
      kept.factors.tiles = arena.take_table<Image>(heads, chunks, slices * sizes.factor_tiles);
    }
    if (for_backward || is_prepared) {
      kept.factors.scales = arena.take_table<FactorScales>(heads, chunks, slices);
    }
    if (for_backward) kept.trace = take_trace(arena, call);
    return kept;
  }
};

/// One sweep's plan. GLA's Phi is diagonal, so its summaries write that themselves.
class Sweeper {
 public:
  Sweeper(const Call& call, const Choice& choice, Arena& workspace)
      : sizes_(call),
        block_(choice.block),
        chunks_(call),
        driver_(call, choice.strategy, workspace, call.shape.K, call.shape.V,
                sizes_.solves ? Transition::found : Transition::given),
        diagonals_(take_transitions(workspace, sizes_.solves ? 0 : choice.strategy.split_slots,
                                    call.shape.HV, call.shape.K)) {}

  /// `out` may be empty.
  void run(const Inputs& inputs, const Ends& ends, const Tokens& in, const Tokens& out,
           const Kept& kept, void* stream) const {
    ChannelSweep sweep{driver_.sweep(block_, inputs.K, inputs.V, ends),
                       inputs,
                       TileLoader(in),
                       TileLoader(out),
                       /*writes_out=*/out.width > 0,
                       kept.factors,
                       kept.prepared,
                       kept.trace};
    if (!sizes_.solves) sweep.carries.transitions = diagonals_;
    if (kept.prepared.operands.data && !ends.backward) {
      launch_prepare({inputs, chunks_, kept.factors.scales, kept.prepared}, sweep.dtype, stream);
    }
    driver_.run(sweep, stream);
  }

 private:
  Sizes sizes_;
  BlockShape block_;
  EveryChunk chunks_;
  Driver driver_;
  States diagonals_;
};

Launches forward(const Call& call, Arenas& arenas) {
  const AlignedInputs aligned(arenas.workspace, call);
  const bool keeps = call.keeps_states();
  const Choice choice = choose_forward(call, keeps);
  const Sweeper sweeper(call, choice, arenas.workspace);
  const AlignedCopy o = AlignedCopy::vectors(arenas.workspace, call.o, Sizes(call).key_slices());
  const Kept kept =
      Kept::take(keeps ? arenas.saved : arenas.workspace, call, choice.is_prepared, keeps);

  return [=](void* stream) {
    const Inputs inputs = aligned.copy_in(call, stream);
    sweeper.run(inputs, {call.h0, call.ht}, aligned.v().tensor(), o.tensor(), kept, stream);
    o.copy_out(stream);
    finish_forward(call, stream);
  };
}

/// The results of a backward pass, where the kernels can reach them.
struct AlignedGradients {
  AlignedCopy dq, dk, dv, dg, da, db, dw, dbeta;
  ParameterSums parameter_sums;

  AlignedGradients(Arena& arena, const Call& call)
      : dq(AlignedCopy::vectors(arena, call.dq, call.group())),
        dk(AlignedCopy::vectors(arena, call.dk, call.group())),
        dv(AlignedCopy::vectors(arena, call.dv, Sizes(call).key_slices())),
        dg(aligned_gate(arena, call.dg)),
        da(aligned_vectors(arena, call.da)),
        db(aligned_vectors(arena, call.db)),
        dw(aligned_vectors(arena, call.dw)),
        dbeta(AlignedCopy::scalars(arena, call.dbeta, Sizes(call).key_tiles)),
        parameter_sums(call.parameter_sums.in(arena, call.gate_activation, call.shape.HV,
                                              call.sequences.chunk_numbers(), call.shape.K)) {}

  void copy_out(const Call& call, void* stream) const {
    dq.copy_out(stream, call.normalize ? call.q : Tokens{});
    dk.copy_out(stream, call.normalize ? call.k : Tokens{});
    for (const AlignedCopy* result : {&dv, &dg, &da, &db, &dw, &dbeta}) result->copy_out(stream);
    parameter_sums.finish(call.sequences, stream);
    // No rule has both beta and b, nor both a and w.
    finish_backward(call, stream, call.dg, call.rule == Rule::kda ? call.dbeta : call.db,
                    call.rule == Rule::dplr ? call.da : call.dw);
  }
};

Launches backward(const Call& call, Arenas& arenas) {
  Arena& workspace = arenas.workspace;
  const AlignedInputs aligned(workspace, call);
  const AlignedCopy d_o = AlignedCopy::vectors(workspace, call.d_o);
  const AlignedGradients results(workspace, call);
  const Choice choice = choose_forward(call, /*keeps_trace=*/true);
  const Kept kept = Kept::take(call.keeps_states() ? arenas.saved : workspace, call,
                               choice.is_prepared, /*for_backward=*/true);
  const Trace reverse_trace = take_trace(workspace, call);
  Arena same_memory = workspace;  // The two sweeps run one after the other.
  const Sweeper forwards(call, choice, same_memory);
  const Sweeper backwards(call, choose_reverse(call, choice), workspace);
  if (!call.keeps_states()) workspace.cover(same_memory);
  check_blocks(EveryChunk(call).size() * Sizes(call).key_tiles);

  return [=](void* stream) {
    const Inputs inputs = aligned.copy_in(call, stream);
    d_o.copy_in(stream);
    if (!call.keeps_states())
      forwards.run(inputs, {call.h0, {}}, aligned.v().tensor(), {}, kept, stream);
    const bool sweep_finds_dv = call.rule == Rule::gla || call.rule == Rule::dplr;
    backwards.run(inputs, {call.dht, call.dh0, /*backward=*/true}, d_o.tensor(),
                  sweep_finds_dv ? results.dv.tensor() : Tokens{},
                  {kept.factors, kept.prepared, reverse_trace}, stream);
    launch_gradients({.inputs = inputs,
                      .chunks = EveryChunk(call),
                      .d_o = d_o.map(),
                      .v = aligned.v().map(),
                      .scales = kept.factors.scales,
                      .forward = kept.trace,
                      .reverse = reverse_trace,
                      .results = {results.dq.map(), results.dk.map(), results.da.map(),
                                  results.db.map(), GateLoader(results.dg.tensor())},
                      .dv = results.dv.map(),
                      .dw = results.dw.map(),
                      .dbeta = results.dbeta.tensor(),
                      .parameter_sums = results.parameter_sums},
                     call.q.dtype, stream);
    results.copy_out(call, stream);
  };
}

std::string describe(const Call& call) {
  const Choice choice = choose_forward(call, call.keeps_states());
  return describe_chunked(choice.block, choice.strategy) +
         (choice.is_prepared ? ", prepared first" : "");
}

}  // namespace

Kernels<Call> kernels_in(cuda::Form /*form*/) { return {describe, forward, backward}; }

}  // namespace chunkwise::kernels::channels::CW_RUNG
