/// @file
/// The operators on the GPU.
///
/// A call runs on the current device and the caller's stream. It allocates nothing and never waits
/// for the GPU, so it can be captured in a CUDA graph and replayed with other contents in
/// `cu_seqlens` and the indices. The same call gives the same bits, with one exception: see
/// Options::deterministic.
///
/// q, k, v, `o` and their gradients share one type: bfloat16, float16 or float32. `beta`, `g` and
/// their gradients each have that type or float32. `h0` and `ht` each have any of the three types,
/// though the running state is always float32. Their gradients, Based's states, and PaTH's `w`,
/// `dw`, `k_cache` and `g_cache` are float32.
///
/// A bad argument throws std::invalid_argument before anything is written. A missing GPU, a build
/// without CUDA or a failed launch throws std::runtime_error.
///
/// The host cannot see the contents of `cu_seqlens`, so bad offsets do not throw. If one is
/// negative, below the one before it or past T, the call stays in bounds and fills every result
/// with NaN, states and their gradients included. Only a \ref pools "pool" is left as it was.
/// validate_offsets() names the bad entry.
///
/// A NaN in an input may reach the results of earlier tokens of its own chunk. It never reaches
/// another sequence or head, except through the gradient of a tensor that grouped heads share.
///
/// A call uses the calling thread's CUDA context. If the thread has none, it gets the current
/// device's primary context, as with any call to the CUDA runtime.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "chunkwise/operators.hpp"
#include "chunkwise/tensor.hpp"
#include "chunkwise/wy.hpp"

/// The kernels. cuda.hpp says what every call promises.
namespace chunkwise::cuda {

/// The families of kernels. From the plainest to the fastest: recurrent, portable, hopper.
enum class Rung : std::uint8_t {
  automatic,  ///< The fastest that can run the call.
  recurrent,  ///< Token by token in float32 arithmetic. Any type, and any GPU from sm_80 on.
  hopper,     ///< On the tensor cores of an sm_90 GPU. bfloat16 and float16.
  portable,   ///< On the tensor cores of any GPU from sm_80 on. bfloat16 and float16.
};

/// The enumerator's name, such as "hopper".
std::string_view name_of(Rung rung);

/// The ways to compute an operator. The recurrent rung has the first, and the others the rest.
enum class Form : std::uint8_t {
  automatic,  ///< The fastest that can run the call.
  recurrent,  ///< Token by token.
  chunked,    ///< A chunk of tokens at a time, linear in T. For Based, K may be up to 16.
  parallel,   ///< Each token against every earlier one. Retention and Based, with no states.
};

/// The enumerator's name, such as "chunked".
std::string_view name_of(Form form);

/// For Options::checkpoint_level: forward() keeps whatever makes backward() fastest.
inline constexpr int kAutomaticLevel = -1;

/// Which kernels to run. Give the same options to plan(), forward() and backward().
struct Options {
  Rung rung = Rung::automatic;  ///< Forcing a rung that cannot run the call throws.
  /// 0: forward() keeps the chunks' states in `Resources::saved`, if the operator's backward()
  /// reads those: all do but IPLR, retention and Based. `Plan::saved` then says how much room they
  /// take. 1: backward() recomputes them. kAutomaticLevel: as 0, unless the sequences are so short
  /// that this would waste memory, and IPLR, retention and PaTH keep what backward() would find
  /// again. At any level PaTH's forward() keeps `o` and the log-sum-exps there, and backward()
  /// needs them.
  int checkpoint_level = 1;
  /// Whether long sequences may be cut into segments that run side by side. The cut is exact, but
  /// rounds differently. With it off, a sequence's bits do not depend on the rest of the batch.
  bool split_sequences = true;
  Form form = Form::automatic;  ///< Forcing a form that cannot run the call throws.
  /// Whether PaTH's backward pass must give the same bits each time. Otherwise it adds with
  /// atomics, in an order that varies. Every other call always repeats.
  bool deterministic = false;
};

/// What a call will run, and the memory that it needs.
struct Plan {
  Rung rung = Rung::automatic;         ///< The rung chosen; never `automatic`.
  std::string kernel{};                ///< The kernels, in words, for logs and reports.
  std::size_t forward_workspace = 0;   ///< Bytes of scratch for forward().
  std::size_t backward_workspace = 0;  ///< Bytes of scratch for backward().
  std::size_t saved = 0;               ///< Bytes that forward() keeps for backward().
  Form form = Form::automatic;         ///< The form chosen; never `automatic`.
};

/// GPU memory that the caller owns, aligned to 256 bytes, as cudaMalloc's is.
struct Buffer {
  void* data = nullptr;   ///< May be null where no bytes are needed.
  std::size_t bytes = 0;  ///< At least what the Plan asks for.
};

/// What the caller lends to a call.
struct Resources {
  Buffer workspace{};      ///< Scratch. Its contents do not matter before or after.
  Buffer saved{};          ///< Written by forward(), read by backward() on the same inputs.
  void* stream = nullptr;  ///< A cudaStream_t.
};

/// Declares plan() for one operator.
#define CHUNKWISE_PLAN(Args) Plan plan(const Args& args, const Options& options = {});

/// Chooses the kernels for a call, and reads no tensor's contents. It needs the inputs only. A
/// result or an incoming gradient that is absent is taken to be dense; one with a pointer or stride
/// that is not a multiple of 16 bytes needs more workspace, so show it here. Show `ht`, `dht` and
/// `dh0` too if the call has them, since the parallel form has no states.
///
/// There is one overload for each argument struct of CHUNKWISE_OPERATORS, as there is of forward()
/// and backward(). Each struct's comment gives its largest K and V.
/// @{
CHUNKWISE_OPERATORS(CHUNKWISE_PLAN)
/// @}
#undef CHUNKWISE_PLAN

/// Declares forward() for one operator.
#define CHUNKWISE_FORWARD(Args) \
  void forward(const Args& args, const Resources& resources, const Options& options = {});

/// Writes `o`, and each other forward result that is present.
/// @{
CHUNKWISE_OPERATORS(CHUNKWISE_FORWARD)
/// @}
#undef CHUNKWISE_FORWARD

/// Declares backward() for one operator.
#define CHUNKWISE_BACKWARD(Args) \
  void backward(const Args& args, const Resources& resources, const Options& options = {});

/// Writes the gradients.
/// @{
CHUNKWISE_OPERATORS(CHUNKWISE_BACKWARD)
/// @}
#undef CHUNKWISE_BACKWARD

/// The bytes of scratch that decode() needs. It reads no tensor's contents, and needs no `o`.
std::size_t decode_workspace(const PathDecodeArgs& args);

/// One step of PaTH's decoding. Writes `o` and updates the caches.
void decode(const PathDecodeArgs& args, const Resources& resources);

/// Writes the WY factors of the call's inputs, in float32 arithmetic on any GPU. It needs no
/// workspace, and ignores the states and the call's own results.
/// @{
void wy_factors(const DeltaRuleArgs& args, const WyFactors& factors, void* stream = nullptr);
void wy_factors(const IplrArgs& args, const WyFactors& factors, void* stream = nullptr);
/// @}

/// Throws std::invalid_argument, naming the first bad entry, unless the offsets on the GPU lie from
/// 0 to `tokens` and never decrease. This call alone waits for the stream. The others answer bad
/// offsets with NaN in every result.
void validate_offsets(const ConstView& cu_seqlens, std::int64_t tokens, void* stream = nullptr);

}  // namespace chunkwise::cuda
