// The forget gate's running sums: for the chunked kernels' logits, and for every rung's `g_cache`.
#pragma once

#include <cstdint>
#include <numbers>

#include "cuda/path/call.cuh"

namespace chunkwise::kernels::path {

/// The kernels take logits to base 2, where the exponential is one instruction.
inline constexpr float kToBaseTwo = std::numbers::log2e_v<float>;

/// The gate's part of the logits: scale G, to base 2. It is kept in float64, because the difference
/// of two neighbours must stay exact however long the sequence is.
struct GateSums {
  double* data = nullptr;  ///< [B, T, HQ], or null without a gate.
  std::int64_t T = 0, heads = 0;

  static GateSums take(Arena& arena, const Call& call) {
    if (!call.gated()) return {};
    return {arena.take<double>(call.sequences.total * call.shape.HV), call.shape.T, call.shape.HV};
  }

  CW_DEVICE std::int64_t index(std::int64_t batch, std::int64_t token, std::int64_t head) const {
    return (batch * T + token) * heads + head;
  }

  CW_DEVICE double get(std::int64_t batch, std::int64_t token, std::int64_t head) const {
    return data ? data[index(batch, token, head)] : 0.0;
  }

  void find(const Call& call, void* stream) const;
};

/// Writes `g_cache`, if the call has it.
void write_gate_cache(const Call& call, void* stream);

}  // namespace chunkwise::kernels::path
