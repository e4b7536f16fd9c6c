#include "core/wy.hpp"

#include <cstdint>
#include <string>

#include "chunkwise/tensor.hpp"
#include "chunkwise/wy.hpp"
#include "core/checks.hpp"
#include "core/shape.hpp"

namespace chunkwise::core {

void validate(const WyFactors& factors, const Shape& shape, const ConstView& q, Device device) {
  const std::int64_t C = factors.chunk_size;
  if (device == Device::cuda && C != 16 && C != 32 && C != 64) {
    refuse("chunk_size", "16, 32 or 64", std::to_string(C));
  }
  if (C < 1) refuse("chunk_size", "1 or more", std::to_string(C));

  const auto [B, T, N, H, HV, K, V, scale] = shape;
  const DTypes types = type_rules(device, q).working_or_float32;
  check_result("t", factors.t, {"[B, T, HV, C]", 4, {B, T, HV, C}, types, device}, Need::optional);
  check_result("w", factors.w, {"[B, T, HV, K]", 4, {B, T, HV, K}, types, device}, Need::optional);
  check_result("u", factors.u, {"[B, T, HV, V]", 4, {B, T, HV, V}, types, device}, Need::optional);
}

void validate_chunk_states(const View& states, std::int64_t chunks, const Shape& shape,
                           bool state_v_first) {
  const auto [B, T, N, H, HV, K, V, scale] = shape;
  const Expected expected =
      state_v_first
          ? Expected{"[chunks, HV, V, K]", 4, {chunks, HV, V, K}, kFloatingTypes, Device::cpu}
          : Expected{"[chunks, HV, K, V]", 4, {chunks, HV, K, V}, kFloatingTypes, Device::cpu};
  check_result("states", states, expected, Need::required);
}

}  // namespace chunkwise::core
