// Sums in global memory that many blocks add to, in no fixed order.
//
// A deterministic call adds them as 64-bit fixed-point numbers, whose sum does not depend on the
// order. Each sum then needs a unit that suits its terms, so the kernels that add run twice: first
// to find each sum's largest term, and then to add.
#pragma once

#include <cmath>
#include <cstdint>

#include "cuda/runtime/workspace.hpp"
#include "cuda/tile/units.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

using namespace tile;

/// What adding a term does.
enum class Adding : std::uint8_t {
  in_float32,      ///< Adds the term to the float.
  measuring,       ///< Raises the float to the term's magnitude.
  in_fixed_point,  ///< Adds to the fixed-point number, whose unit follows from the float.
};

/// A run of sums: single ones, or tiles of them.
struct Sums {
  /// The largest term is this many steps of a fixed-point number. 2^30 such terms still fit.
  static constexpr float kSteps = 0x1p32f;

  float* floats;
  std::int64_t* fixed;
  Adding adding;

  CW_DEVICE void add(int i, float term) const {
    if (adding == Adding::in_float32) {
      add_to(floats + i, term);
    } else if (adding == Adding::measuring) {
      raise_to(floats + i, std::isfinite(term) ? std::abs(term) : INFINITY);
    } else {
      add_to(fixed + i,
             static_cast<std::int64_t>(std::llrint(term * per(unit_of(floats[i])) * kSteps)));
    }
  }

  /// Replaces the float by the fixed-point sum.
  CW_DEVICE void settle(std::int64_t i) const {
    const float largest = floats[i];
    floats[i] = largest < INFINITY ? static_cast<float>(fixed[i]) / kSteps * unit_of(largest) : NAN;
  }

  CW_DEVICE void add_tile(int tile, const Accumulator& terms) const {
    if (adding != Adding::in_float32) {
      for_each_element([&](int i) { add(place(tile, i), terms.x[i]); });
      return;
    }
    unrolled<8>([&](int j) {
      const float* const x = terms.x + 4 * j;
      add_to(&quad(tile, j), {{x[0], x[1], x[2], x[3]}});
    });
  }

  CW_DEVICE Accumulator get_tile(int tile) const {
    Quad own[8];
    unrolled<8>([&](int j) { own[j] = quad(tile, j); });
    return make_tile([&](int i) { return own[i / 4].x[i % 4]; });
  }

 private:
  /// The index of a thread's element i. Neighbouring threads have neighbouring Quads.
  CW_DEVICE static int place(int tile, int i) {
    return tile * kTile * kTile + 4 * (i / 4 * kGroup + thread_index() % kGroup) + i % 4;
  }

  CW_DEVICE Quad& quad(int tile, int j) const {
    return *reinterpret_cast<Quad*>(floats + place(tile, 4 * j));
  }
};

/// A run of sums for each head and entry. All start as zeros.
struct Totals {
  Table<float> floats{};
  Table<std::int64_t> fixed{};  ///< Empty unless the call is deterministic.
  std::int64_t count = 0;
  Adding adding = Adding::in_float32;

  static Totals take(Arena& arena, std::int64_t heads, std::int64_t entries, int sums,
                     bool deterministic) {
    return {arena.take_table<float>(heads, entries, sums),
            arena.take_table<std::int64_t>(heads, entries, deterministic ? sums : 0),
            heads * entries * sums};
  }

  CW_DEVICE Sums at(int head, int entry) const {
    return {floats.at(head, entry), fixed.at(head, entry), adding};
  }

  /// Sums::settle() for all of them.
  void settle(void* stream) const;
};

}  // namespace chunkwise::kernels::path::CW_RUNG
