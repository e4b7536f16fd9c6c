// How a state decays. Before each token writes to it, the state is multiplied by exp(g).
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "cuda/io/rows.cuh"

namespace chunkwise::kernels {

struct Decay {
  enum class Kind : std::uint8_t {
    none,       ///< g = 0.
    retnet,     ///< Head h has exp(g) = 1 - 2^(-5-h).
    per_head,   ///< The caller gives one g for each head.
    per_token,  ///< The caller gives one g for each token and head.
  };

  Kind kind = Kind::none;
  /// The caller's g, as [B, T, heads, 1]. The last axis is that of the key channels, which all
  /// share one g. For each head, it is float32 and only its head stride counts.
  Tokens g{};

  /// From a [heads] tensor, or RetNet's if that is absent.
  static Decay of_heads(const ConstView& log_decay) {
    if (!log_decay) return {Kind::retnet};
    return {Kind::per_head,
            {.data = const_cast<void*>(log_decay.data), .head_stride = log_decay.strides[0]}};
  }

  /// From a [B, T, heads] tensor, or none if that is absent.
  static Decay of_tokens(const ConstView& g) {
    return g ? Decay{Kind::per_token, tokens_of(g)} : Decay{};
  }

  constexpr bool is_per_token() const { return kind == Kind::per_token; }

  /// The g of all of a head's tokens, unless is_per_token(). It is kept as a logarithm because,
  /// from head 20 on, RetNet's exp(g) would round to 1.
  CW_DEVICE float of_head(std::int64_t head) const {
    if (kind == Kind::retnet) return std::log1p(-std::exp2(-5.0f - static_cast<float>(head)));
    return kind == Kind::per_head ? g.get_as<float>(head * g.head_stride) : 0.0f;
  }

  /// The g of one token, for any kind.
  CW_DEVICE float of_token(const Row& row) const {
    return is_per_token() ? row.get(g) : of_head(row.head);
  }
};

/// g as a logarithm to base 2. Any decay below 2^-126 is zero in float32, so a floor changes no
/// result. It keeps a huge or infinite g from swamping the later terms of a running sum.
CW_DEVICE float to_base_two(float g) {
  constexpr float kFloor = -160.0f;
  return larger(g * std::numbers::log2e_v<float>, kFloor);
}

}  // namespace chunkwise::kernels
