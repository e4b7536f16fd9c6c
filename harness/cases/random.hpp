// Random numbers by counter. Number i of a stream depends on nothing but the seed, the stream's
// name and i, so any number of threads draw the same tensor.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <span>
#include <string_view>

namespace chunkwise::harness {

class Random {
 public:
  Random(std::uint64_t seed, std::string_view stream) : key_(mix(seed + kGolden)) {
    for (const unsigned char letter : stream) key_ = mix(key_ + letter);
  }

  /// Number i, uniform in [0, 1).
  double uniform(std::int64_t i) const { return static_cast<double>(bits(i) >> 11U) * 0x1p-53; }

  /// Fills `row` with row number i of a standard normal matrix, by the Box-Muller transform.
  void normal_row(std::int64_t i, std::span<double> row) const {
    const std::int64_t width = std::ssize(row);
    for (std::int64_t j = 0; j < width; j += 2) {
      const std::uint64_t word = bits(i * width + j);
      const float u = static_cast<float>((word >> 40U) + 1) * 0x1p-24f;  // in (0, 1]
      const float turn = static_cast<float>(word & 0xffffffU) * 0x1p-24f;
      const float angle = 2 * std::numbers::pi_v<float> * turn;
      const float radius = std::sqrt(-2 * std::log(u));
      const float x = radius * std::cos(angle);
      const float y = radius * std::sin(angle);
      row[j] = x;
      if (j + 1 < width) row[j + 1] = y;
    }
  }

 private:
  static constexpr std::uint64_t kGolden = 0x9e3779b97f4a7c15;

  /// SplitMix64's finalizer: each bit of x flips about half of the result's.
  static std::uint64_t mix(std::uint64_t x) {
    x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27U)) * 0x94d049bb133111eb;
    return x ^ (x >> 31U);
  }

  std::uint64_t bits(std::int64_t i) const {
    return mix(key_ + kGolden * static_cast<std::uint64_t>(i));
  }

  std::uint64_t key_;
};

}  // namespace chunkwise::harness
