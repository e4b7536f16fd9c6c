// Retention's default decay.
#pragma once

#include <cmath>
#include <cstdint>

namespace chunkwise::core {

/// The logarithm of gamma_h = 1 - 2^(-5-h), for a call with no `log_decay`. In float32, gamma
/// itself would round to 1 from head 20 on.
inline double retnet_log_decay(std::int64_t h) {
  return std::log1p(-std::exp2(static_cast<double>(-5 - h)));
}

}  // namespace chunkwise::core
