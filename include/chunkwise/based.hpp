/// @file
/// The arguments of Based.
#pragma once

#include <cstdint>
#include <optional>

#include "chunkwise/tensor.hpp"

namespace chunkwise {

/// F, the number of rows in a Based state for keys of size K: their monomials up to second order.
constexpr std::int64_t based_features(std::int64_t K) { return 1 + K + K * (K + 1) / 2; }

/// One call of Based: attention with exp(x) replaced by its Taylor polynomial. For each sequence
/// and head, with x = scale q_t'k_s and p = 1 + x + x^2 / 2, summing over s <= t:
///
///     z_t = sum p
///     o_t = (sum p v_s) / (z_t + 1e-6)
///
/// The state is the F x (V + 1) matrix of the moments of the keys so far, and does not depend on
/// the scale. Entry (f, c) is the sum of m_f(k_s) v_s[c], and in the last column, of m_f(k_s):
///
///     row 0                           m = 1
///     row 1 + i                       m = k[i]
///     row 1 + K + j (j + 1) / 2 + i   m = k[i] k[j], for i <= j
///
/// There are B batch items of T tokens and H heads. N, the number of sequences, is B, or one less
/// than the length of `cu_seqlens`.
///
/// On the GPU, K may be up to 128 and V up to 256.
///
/// In a tensor of rank 4 the last dimension is contiguous; every other stride is free. A forward
/// pass ignores the fields of the backward pass, and a backward pass ignores the forward results.
/// What a call writes must not overlap what it reads, except that `ht` may be `h0` itself.
struct BasedArgs {
  /// @name Inputs
  /// @{
  ConstView q{};   ///< Queries, [B, T, H, K].
  ConstView k{};   ///< Keys, [B, T, H, K].
  ConstView v{};   ///< Values, [B, T, H, V].
  ConstView h0{};  ///< Optional initial states, [N, H, F, V + 1]. Zero if absent.
  /// Optional offsets of N packed sequences, [N + 1], with B = 1. They lie from 0 to T and never
  /// decrease. Rows before the first offset or past the last get zeros in every result.
  ConstView cu_seqlens{};
  /// @}

  /// @name Settings
  /// @{
  std::optional<double> scale{};  ///< K^-1/2 if absent.
  bool use_norm = true;           ///< If false, `o` is not divided by z.
  bool state_v_first = false;     ///< `h0`, `ht`, `dht` and `dh0` are [N, H, V + 1, F].
  /// @}

  /// @name Results of the forward pass
  /// @{
  View o{};   ///< Outputs, shaped like `v`.
  View z{};   ///< Optional normalizers, [B, T, H], in q's type or float32.
  View ht{};  ///< Optional final states, shaped like `h0`.
  /// @}

  /// @name Inputs of the backward pass
  /// @{
  ConstView d_o{};  ///< The gradient of `o`. Files and messages call it `do`.
  ConstView dz{};   ///< The optional gradient of `z`. Zero if absent.
  ConstView dht{};  ///< The optional gradient of `ht`. Zero if absent.
  /// @}

  /// @name Results of the backward pass, each shaped like its input
  /// @{
  View dq{};   ///< The gradient of `q`.
  View dk{};   ///< The gradient of `k`.
  View dv{};   ///< The gradient of `v`.
  View dh0{};  ///< The optional gradient of the initial states.
  /// @}
};

}  // namespace chunkwise
