// What every operator's call has, as kernels see it.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>

#include "chunkwise/cuda.hpp"
#include "core/shape.hpp"
#include "cuda/io/gather.cuh"
#include "cuda/io/guards.cuh"
#include "cuda/runtime/entry.hpp"
#include "cuda/schedule/sequences.cuh"

namespace chunkwise::kernels {

struct CommonCall {
  core::Shape shape;
  cuda::Options options;  ///< With the rung and the form chosen.
  Gpu gpu;
  Sequences sequences;
  Tokens q, k, v, o;
  Tokens d_o, dq, dk, dv;
  States h0{}, ht{}, dht{}, dh0{};
  bool v_first = false;   ///< Of those states.
  bool has_step = false;  ///< Whether the operator has a decode kernel that can run it.
  /// Whether that kernel takes the forward pass's shortest sequences from the tensor cores.
  bool shares_with_step = false;

  constexpr float scale() const { return static_cast<float>(shape.scale); }

  constexpr bool is_pooled() const { return h0.slots.indices != nullptr; }

  /// Whether the recurrent rung runs its decode kernel: there is one token for each sequence on
  /// average, or with a pool a few. That kernel rounds differently, so the size of the batch does
  /// not choose it if a sequence's bits must not depend on that.
  bool is_step() const {
    if (!has_step) return false;
    if (ht.slots.every == 1 || sequences.share == Share::steps) return true;
    const std::int64_t each = is_pooled() ? kStepTokens : 1;
    return options.split_sequences && shape.T <= each * (sequences.offsets ? shape.N : 1);
  }

  /// Whether each block of that kernel checks all the offsets, so that the step is one launch.
  constexpr bool step_checks_offsets() const {
    constexpr int kFewEnough = 1024;
    return !sequences.offsets || shape.N <= kFewEnough;
  }

  /// Whether the forward pass keeps the state before each chunk, if the backward pass reads those.
  /// The automatic level does, unless most chunks may be almost empty.
  bool keeps_states() const {
    if (options.checkpoint_level != cuda::kAutomaticLevel) return options.checkpoint_level == 0;
    return sequences.chunk_numbers() * kTile <= 2 * sequences.total;
  }

  /// Whether an operator without such checkpoints keeps what its backward pass would find again. At
  /// level 0 it promises not to.
  bool keeps_what_pays() const { return options.checkpoint_level == cuda::kAutomaticLevel; }

  /// The blocks of a chunked sweep that run at once.
  std::int64_t resident_blocks() const {
    return std::int64_t{gpu.sms} * (options.rung == cuda::Rung::portable ? gpu.portable_blocks : 1);
  }

  /// Value heads, or PaTH's query heads, for each key head.
  std::int64_t group() const { return shape.H > 0 ? shape.HV / shape.H : 1; }

  /// Narrows the call to `count` of its key heads, and their value heads. `of_values` are the
  /// operator's own tensors, which have a head for each value head.
  void keep_heads(std::int64_t first, std::int64_t count,
                  std::initializer_list<Tokens*> of_values) {
    const std::int64_t first_value = first * group();
    shape.HV = count * group();
    shape.H = count;
    for (Tokens* keys : {&q, &k, &dq, &dk}) *keys = keys->some_heads(first, count);
    for (Tokens* values : {&v, &o, &d_o, &dv}) *values = values->some_heads(first_value, shape.HV);
    for (Tokens* own : of_values) *own = own->some_heads(first_value, shape.HV);
    for (States* states : {&h0, &ht, &dht, &dh0}) *states = states->from_head(first_value);
  }
};

/// Ends a forward pass with finish_results(), on `o`, `ht` and the operator's other outputs.
template <class... Others>
void finish_forward(const CommonCall& call, void* stream, const Others&... others) {
  static_assert(sizeof...(others) <= 6);
  finish_results(call.sequences, {call.o, others...}, call.ht, call.shape.HV, stream);
}

/// Ends a backward pass likewise, on `dq`, `dk`, `dv`, `dh0` and the operator's other gradients.
template <class... Others>
void finish_backward(const CommonCall& call, void* stream, const Others&... others) {
  static_assert(sizeof...(others) <= 4);
  finish_results(call.sequences, {call.dq, call.dk, call.dv, others...}, call.dh0, call.shape.HV,
                 stream);
}

/// Why each tensor-core form cannot run a call, as the end of a sentence. Null if it can.
struct FormLimits {
  const char* not_chunked = nullptr;
  const char* not_parallel = nullptr;
  bool has_step = true;  ///< For an operator with a state: CommonCall::has_step.
};

/// Whether the decode kernel of recurrent/step.cuh can move these states four elements at a time,
/// with 32-bit indices.
inline bool moves_in_fours(const States& states, const core::Shape& shape, bool v_first) {
  const StoredState& first = states.first;
  const std::int64_t row_stride = v_first ? first.v_stride : first.k_stride;
  constexpr std::int64_t kLongestRow = 1 << 20;
  return row_stride <= kLongestRow &&
         (shape.K | shape.V | row_stride | states.head_stride | states.sequence_stride) % 4 == 0 &&
         reinterpret_cast<std::uintptr_t>(first.data) % (4 * size_of(first.dtype)) == 0;
}

template <class Args>
void take_states_of(const Args& args, CommonCall& call) {
  call.v_first = args.state_v_first;
  call.h0 = states_of(args.h0, call.v_first);
  call.ht = states_of(args.ht, call.v_first);
  call.dht = states_of(args.dht, call.v_first);
  call.dh0 = states_of(args.dh0, call.v_first);
  if constexpr (requires { args.state_indices; }) {
    call.has_step = call.has_step && moves_in_fours(call.h0, call.shape, call.v_first) &&
                    moves_in_fours(call.ht, call.shape, call.v_first);
    if (!args.state_indices) return;
    if (args.write_every) check_tokens(call.shape.B, call.shape.T);
    call.h0.slots = slots_of(args.state_indices, args.h0);
    call.ht = call.h0;
    if (args.write_indices) {
      call.ht.slots = slots_of(args.write_indices, args.h0, args.write_every.value_or(0));
    }
  }
}

/// Whether a packed forward pass on the tensor cores is likely to have sequences that are decode
/// steps. Without states it has none, and most of its short sequences are likely to be empty.
inline bool may_have_steps(const CommonCall& call) {
  constexpr int kWorthALaunch = 16;
  const bool continues = call.h0.first.data != nullptr;
  if (!call.sequences.offsets || !call.has_step || !call.options.split_sequences) return false;
  return (continues && call.shape.N >= kWorthALaunch) ||
         ((continues || call.ht.first.data) && call.is_step());
}

/// For arguments that have been validated.
template <class Args>
CommonCall common_call(const Args& args, const core::Shape& shape, const cuda::Options& options,
                       const FormLimits& limits) {
  const bool has_step = limits.has_step && requires { args.h0; };
  const Tokens q = tokens_of(args.q);
  const Tokens k = tokens_of(args.k);
  const Tokens v = tokens_of(args.v);
  const Tokens like_o = v.some_heads(0, shape.HV);
  CommonCall call{.shape = shape,
                  .options = options,
                  .gpu = current_gpu(),
                  .sequences = sequences_of(args.cu_seqlens, shape.B, shape.T),
                  .q = q,
                  .k = k,
                  .v = v,
                  .o = tokens_or_dense(args.o, like_o),
                  .d_o = tokens_or_dense(args.d_o, like_o),
                  .dq = tokens_or_dense(args.dq, q),
                  .dk = tokens_or_dense(args.dk, k),
                  .dv = tokens_or_dense(args.dv, v),
                  .has_step = has_step};
  if constexpr (requires { args.h0; }) take_states_of(args, call);

  const auto element = static_cast<std::int64_t>(size_of(call.h0.first.dtype));
  const Workload workload{
      .dtype = q.dtype,
      .B = shape.B,
      .T = shape.T,
      .packed_sequences = args.cu_seqlens ? shape.N : 0,
      .not_chunked = limits.not_chunked,
      .not_parallel = limits.not_parallel,
      .has_step = has_step,
      .slot_bytes = call.is_pooled() ? shape.HV * shape.K * shape.V * element : 0,
      .writes_every_token = call.ht.slots.every == 1,
      .states = shape.N * shape.HV,
      .state_entries = shape.K * shape.V};
  call.options = resolve(options, workload, call.gpu);
  if (call.is_pooled()) call.options.checkpoint_level = 1;  // It has no backward pass.
  // A backward pass would miss what the decode kernel had not kept.
  const bool is_free_to_choose = options.rung == cuda::Rung::automatic &&
                                 options.form == cuda::Form::automatic &&
                                 call.options.checkpoint_level == 1;
  call.shares_with_step =
      is_free_to_choose && call.options.form == cuda::Form::chunked && may_have_steps(call);
  return call;
}

template <class Args>
const char* why_not_parallel(const Args& args) {
  return args.h0 || args.ht || args.dht || args.dh0 ? "which has no h0, ht, dht or dh0" : nullptr;
}

/// An operator's two passes on one rung, in one form.
template <class Call>
struct Kernels {
  std::string (*describe)(const Call&);
  Launches (*forward)(const Call&, Arenas&);
  Launches (*backward)(const Call&, Arenas&);
};

/// A forward pass in which each sequence goes to the kernels that suit its length. The steps come
/// last, since the prompts' pass may write all rows of a result.
template <class Call>
Launches prompts_then_steps(Call call, const Kernels<Call>& chunked, const Kernels<Call>& by_token,
                            Arenas& arenas) {
  return one_after_another(arenas, [&](int turn, Arenas& shared) {
    call.sequences.share = turn == 0 ? Share::prompts : Share::steps;
    return (turn == 0 ? chunked : by_token).forward(call, shared);
  });
}

/// The forward pass of a call that has chosen `kernels`. `by_token` are the recurrent rung's.
template <class Call>
Launches forward_pass(Call call, const Kernels<Call>& kernels, const Kernels<Call>& by_token,
                      Arenas& arenas) {
  const auto prepare = [&] {
    return call.shares_with_step ? prompts_then_steps(call, kernels, by_token, arenas)
                                 : kernels.forward(call, arenas);
  };
  const bool checks_itself =
      call.options.form == cuda::Form::recurrent && call.is_step() && call.step_checks_offsets();
  if (!call.is_pooled() || checks_itself) return prepare();

  bool* const cancelled = arenas.workspace.take<bool>(call.shape.N);
  call.ht.slots.cancelled = cancelled;
  return [guard = Guard{call.sequences, call.h0.slots, call.ht.slots}, cancelled,
          pass = prepare()](void* stream) {
    check_pool(guard, cancelled, stream);
    pass(stream);
  };
}

/// The kernels of the call's rung. The three functions each take a cuda::Form, and return that
/// rung's Kernels.
template <auto kRecurrent, auto kPortable, auto kHopperRung, class Call>
ChosenKernels choose_rung(const Call& call) {
  // A build without a rung has no code to link, and resolve() never chooses that rung.
#ifdef CW_WITHOUT_PORTABLE
  auto kernels_in = kRecurrent;
#else
  auto kernels_in = call.options.rung == cuda::Rung::recurrent ? kRecurrent : kPortable;
#endif
#ifndef CW_WITHOUT_HOPPER
  if (call.options.rung == cuda::Rung::hopper) kernels_in = kHopperRung;
#endif
  const Kernels<Call> kernels = kernels_in(call.options.form);
  const auto held = std::make_shared<const Call>(call);
  return {call.options,
          [=] {
            return kernels.describe(*held) +
                   (held->shares_with_step ? ", and short sequences in float32" : "");
          },
          [=](Arenas& arenas) {
            return forward_pass(*held, kernels, kRecurrent(cuda::Form::recurrent), arenas);
          },
          [=](Arenas& arenas) {
            return held->is_pooled() ? Launches{} : kernels.backward(*held, arenas);
          }};
}

template <class Call>
std::string describe_recurrent(const Call& /*call*/) {
  return "token by token in float32";
}

template <class Call>
std::string describe_parallel(const Call& /*call*/) {
  return "parallel";
}

}  // namespace chunkwise::kernels
