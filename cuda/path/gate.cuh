// The forget gate's running sums: for the chunked kernels' logits, and for every rung's `g_cache`.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "cuda/path/call.cuh"

namespace chunkwise::kernels::path {

/// The kernels take logits to base 2, where the exponential is one instruction.
inline constexpr float kToBaseTwo = std::numbers::log2e_v<float>;

/// The gate's running sum, as a part of the logits: scale G, to base 2. The difference of two sums
/// must stay exact however long the sequence is, so a sum is a float64. A gate so negative that it
/// would swamp the later ones, such as minus infinity, is not added but counted in `cuts`.
struct GateSum {
  double finite;
  std::int64_t cuts;

  CW_DEVICE static GateSum of(double step) {
    constexpr double kLowestFinite = -0x1p32;
    return step < kLowestFinite ? GateSum{0, 1} : GateSum{step, 0};
  }

  CW_DEVICE void operator+=(const GateSum& other) {
    finite += other.finite;
    cuts += other.cuts;
  }

  /// The sum of the steps since an earlier point.
  CW_DEVICE float since(const GateSum& earlier) const {
    const auto difference = static_cast<float>(finite - earlier.finite);
    return cuts == earlier.cuts ? difference : -INFINITY;
  }
};

struct GateSums {
  GateSum* data = nullptr;  ///< [B, T, HQ], or null without a gate.
  std::int64_t T = 0, heads = 0;

  static GateSums take(Arena& arena, const Call& call) {
    if (!call.gated()) return {};
    return {arena.take<GateSum>(call.sequences.total * call.shape.HV), call.shape.T, call.shape.HV};
  }

  CW_DEVICE GateSum& at(std::int64_t batch, std::int64_t token, std::int64_t head) const {
    return data[(batch * T + token) * heads + head];
  }

  void find(const Call& call, void* stream) const;
};

/// Writes `g_cache`, if the call has it.
void write_gate_cache(const Call& call, void* stream);

}  // namespace chunkwise::kernels::path
