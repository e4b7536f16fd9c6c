// Sums in global memory that many blocks add to, in no fixed order.
//
// They are float32, unless the call must be deterministic. Then they are 64-bit fixed-point
// numbers, whose sum does not depend on the order. The units of scales.cuh make them fit.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "cuda/common/workspace.hpp"
#include "cuda/tile/registers.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

using namespace tile;

/// A run of sums: single ones, or tiles of them.
class Sums {
 public:
  CW_DEVICE Sums(void* data, bool exact) : data_(data), exact_(exact) {}

  CW_DEVICE void add(int i, float term) const {
    exact_ ? add_to(fixed() + i, to_fixed(term)) : add_to(floats() + i, term);
  }

  CW_DEVICE float get(int i) const { return exact_ ? from_fixed(fixed()[i]) : floats()[i]; }

  /// Tiles are laid out so that neighbouring threads have neighbouring addresses.
  CW_DEVICE void add_tile(int tile, const Accumulator& terms) const {
    if (exact_) {
      auto* const sums = own<std::int64_t>(tile);
      for_each_element([&](int i) { add_to(sums + i * kGroup, to_fixed(terms.x[i])); });
    } else {
      auto* const sums = own<Quad>(tile);
      unrolled<8>([&](int j) {
        const float* const x = terms.x + 4 * j;
        add_to(sums + j * kGroup, {{x[0], x[1], x[2], x[3]}});
      });
    }
  }

  CW_DEVICE Accumulator get_tile(int tile) const {
    if (exact_) {
      const auto* const sums = own<std::int64_t>(tile);
      return make_tile([&](int i) { return from_fixed(sums[i * kGroup]); });
    }
    Quad quad[8];
    unrolled<8>([&](int j) { quad[j] = own<Quad>(tile)[j * kGroup]; });
    return make_tile([&](int i) { return quad[i / 4].x[i % 4]; });
  }

 private:
  static constexpr float kFixedOne = 1 << 30;

  CW_DEVICE static std::int64_t to_fixed(float x) { return std::llrint(x * kFixedOne); }
  CW_DEVICE static float from_fixed(std::int64_t x) { return static_cast<float>(x) / kFixedOne; }

  CW_DEVICE float* floats() const { return static_cast<float*>(data_); }
  CW_DEVICE std::int64_t* fixed() const { return static_cast<std::int64_t*>(data_); }

  /// This thread's first Unit of a tile.
  template <class Unit>
  CW_DEVICE Unit* own(int tile) const {
    constexpr int kUnits = std::is_same_v<Unit, Quad> ? kTile * kTile / 4 : kTile * kTile;
    return static_cast<Unit*>(data_) + thread_index() % kGroup + tile * kUnits;
  }

  void* data_;
  bool exact_;
};

/// A run of sums for each head and entry.
struct Totals {
  Table<std::byte> bytes{};
  bool exact = false;

  static Totals take(Arena& arena, std::int64_t heads, std::int64_t entries, int sums, bool exact) {
    return {arena.take_table<std::byte>(heads, entries, sums * (exact ? 8 : 4)), exact};
  }

  CW_DEVICE Sums at(int head, int entry) const { return {bytes.at(head, entry), exact}; }
};

}  // namespace chunkwise::kernels::path::CW_RUNG
