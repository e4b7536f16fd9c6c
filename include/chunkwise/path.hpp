/// @file
/// The arguments of PaTH attention.
#pragma once

#include <optional>

#include "chunkwise/tensor.hpp"

namespace chunkwise {

/// One call of PaTH: softmax attention whose keys are moved by every token that follows them. For
/// each sequence and query head, with H_t = I - beta_t w_t w_t' and G the running sum of g:
///
///     logit_ts = scale (q_t' H_t H_{t-1} ... H_{s+1} k_s + G_t - G_s)
///     o_t = the sum over s <= t of softmax_s(logit_ts) v_s
///
/// There are B batch items of T tokens, H key heads and HQ query heads. HQ is a multiple of H, and
/// query head h uses key head h / (HQ / H). N, the number of sequences, is B, or one less than the
/// length of `cu_seqlens`. On the GPU, `w`, its gradient and the two caches are float32.
///
/// On the GPU, K and V may be up to 128.
///
/// In a tensor of rank 4 the last dimension is contiguous; every other stride is free. A forward
/// pass ignores the fields of the backward pass, and a backward pass ignores the forward results.
/// What a call writes must not overlap what it reads.
struct PathArgs {
  /// @name Inputs
  /// @{
  ConstView q{};     ///< Queries, [B, T, HQ, K].
  ConstView k{};     ///< Keys, [B, T, H, K].
  ConstView v{};     ///< Values, [B, T, H, V].
  ConstView w{};     ///< The direction of each step, [B, T, H, K], of unit length.
  ConstView beta{};  ///< Its strength, [B, T, H], in [0, 2]: 1 projects and 2 reflects.
  ConstView g{};     ///< The optional logarithm of the forget gate, [B, T, HQ], at most 0.
  /// Optional offsets of N packed sequences, [N + 1], with B = 1. They lie from 0 to T and never
  /// decrease. Rows before the first offset or past the last get zeros in every result.
  ConstView cu_seqlens{};
  /// @}

  std::optional<double> scale{};  ///< K^-1/2 if absent. It multiplies the gate's term too.

  /// @name Results of the forward pass
  /// @{
  View o{};  ///< Outputs, [B, T, HQ, V].
  /// Optional keys at the end of their sequence, H_last ... H_{s+1} k_s, shaped like `k`.
  View k_cache{};
  View g_cache{};  ///< Optional G_last - G_s, shaped like `g`. It needs `g`.
  /// @}

  /// The input of the backward pass: the gradient of `o`. Files and messages call it `do`. The
  /// caches have no gradient.
  ConstView d_o{};

  /// @name Results of the backward pass, each shaped like its input
  /// @{
  View dq{};     ///< The gradient of `q`.
  View dk{};     ///< The gradient of `k`.
  View dv{};     ///< The gradient of `v`.
  View dw{};     ///< The gradient of `w`.
  View dbeta{};  ///< The gradient of `beta`.
  View dg{};     ///< The gradient of `g`. Present exactly when `g` is.
  /// @}
};

/// One step of decoding: a new token for each of B sequences, whose earlier tokens are in caches
/// with room for L. The step applies the token's H and g to the rows in use, writes its k, v and a
/// zero to the next row, and attends to them all. It leaves `lengths` for the caller to raise.
///
/// To fill the caches from a prompt, give their first rows to a forward pass as `k_cache` and
/// `g_cache`, and copy `v`.
struct PathDecodeArgs {
  /// @name The new token, as in PathArgs with T = 1
  /// @{
  ConstView q{};     ///< Its query, [B, 1, HQ, K].
  ConstView k{};     ///< Its key, [B, 1, H, K].
  ConstView v{};     ///< Its value, [B, 1, H, V].
  ConstView w{};     ///< Its step's direction, [B, 1, H, K].
  ConstView beta{};  ///< Its step's strength, [B, 1, H].
  ConstView g{};     ///< Its optional gate, [B, 1, HQ].
  /// @}

  /// The rows in use before this step, [B], int32 or int64, each from 0 to L - 1. The reference
  /// throws at any other value. The GPU leaves that sequence's caches alone, and its `o` is NaN.
  ConstView lengths{};

  std::optional<double> scale{};  ///< K^-1/2 if absent.

  /// @name Read and written
  /// @{
  View k_cache{};  ///< [B, L, H, K]. float32 on the GPU: 16 bits would drift by percents.
  View v_cache{};  ///< [B, L, H, V], of v's type on the GPU.
  View g_cache{};  ///< [B, L, HQ], float32 on the GPU. Present exactly when `g` is.
  /// @}

  View o{};  ///< The result, [B, 1, HQ, V].
};

}  // namespace chunkwise
