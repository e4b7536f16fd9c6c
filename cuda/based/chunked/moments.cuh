// The extra column of Based's state, which needs no features.
//
// It holds the sum of w times the features of y, where w is a token's extra value. Those are just
// three moments, and a query's features read a quadratic form from them:
//
//     c = sum of w      m = sum of w y      M = sum of w y y'      z = c + m'x + x'M x / 2
//
// M is one block of 16 x 16, where a column of features would cost the tensor cores as much as 64.
#pragma once

#include <cmath>
#include <cstdint>

#include "cuda/based/chunked/features.cuh"
#include "cuda/based/chunked/sweeps.cuh"
#include "cuda/tile/blocks.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

/// The moments before a chunk, in shared memory, laid out for the lanes of the warps that read
/// them.
template <class T>
struct SharedMoments {
  alignas(16) Block16<T> M[kWarp];  ///< As the right operand of mma.sync.
  Quad m[4];
  Quad diagonal[4];  ///< Of M, in float32.
  float c[4];        ///< Four partial sums.
  float M_unit;

  /// The gradient of z at each of this warp's 16 vectors x.
  CW_DEVICE BlockSum slope_at(const Block16<T>& x, float factor) const {
    const Quad own_m = m[lane() % 4];
    const float M_factor = factor * (kNeedsUnits<T> ? M_unit : 1.0f);
    BlockSum slope = x.times(M[lane()]);
    unrolled<8>(
        [&](int e) { slope.x[e] = factor * (own_m.x[e / 4 * 2 + e % 2] + M_factor * slope.x[e]); });
    return slope;
  }

  /// This lane's partial sum of z, for each of its two rows. Four lanes share a row. A quadratic
  /// rises from 0 to x by the mean of its slopes at the two. (B6)
  CW_DEVICE Pair terms_of_z(const Block16<T>& x, float factor, BlockSum slope) const {
    const Quad own_m = m[lane() % 4];
    unrolled<8>([&](int e) { slope.x[e] += factor * own_m.x[e / 4 * 2 + e % 2]; });
    float terms[2] = {};
    unrolled<4>([&](int matrix) {
      const Pair two = unpack<T>(x.pair[0][matrix]);
      terms[matrix % 2] += two.first * slope.x[2 * matrix] + two.second * slope.x[2 * matrix + 1];
    });
    return {c[lane() % 4] + terms[0] / 2, c[lane() % 4] + terms[1] / 2};
  }

  /// The same for D, the size of the terms whose roundings z contains. (B16)
  CW_DEVICE Pair terms_of_D(const Block16<T>& x, float factor) const {
    const Quad own = diagonal[lane() % 4];
    float terms[2] = {};
    unrolled<4>([&](int matrix) {
      const Pair two = unpack<T>(x.pair[0][matrix]);
      terms[matrix % 2] += two.first * two.first * own.x[matrix / 2 * 2];
      terms[matrix % 2] += two.second * two.second * own.x[matrix / 2 * 2 + 1];
    });
    return factor * factor / 2 * Pair{terms[0], terms[1]};
  }
};

/// This warp's 16 vectors of a chunk, as a left factor.
template <class T>
CW_DEVICE Block16<T> own_vectors(const SharedTile<T> (&x)[1]) {
  return Block16<T>::template load<false>(x, warp_in_group(), 0);
}

/// Flags the head for the float64 fallback, if the state's terms cancel too much in either of this
/// thread's rows. (B16)
CW_DEVICE void flag_cancellation(const auto& sweep, const Work& work, int step, Pair terms_of_D,
                                 Pair z) {
  const bool first = sum_lanes<4>(terms_of_D.first) > kMostCancellation * z.first;
  const bool second = sum_lanes<4>(terms_of_D.second) > kMostCancellation * z.second;
  if (!first && !second) return;
  const int token = sweep.rows_at(work, step).first + (first ? row_of(0) : row_of(2));
  raise_to(&sweep.flags.at(work.segment.sequence, work.head),
           FallbackFlags::from_token(sweep.sequences, token));
}

/// The running moments, in the registers of one warp. y is loaded unscaled, and the sweep's map
/// scales it. c and m are sums over tokens, of which each of four neighbouring lanes holds a part.
template <class T>
class Moments {
 public:
  CW_DEVICE Moments(const Sweep& sweep, const State& state) : sweep_(sweep) {
    const State column = sweep.extra_of(state);
    if (lane() % 4 == 0) {
      c_ = column.get(0, 0);
      unrolled<2>([&](int h) { m_[h] = column.get(linear_row(h), 0); });
    }
    for_each_entry([&](int e, int i, int j, int row) {
      M_.x[e] = column.get(row, 0) * (i == j ? 2 * sweep.query_map.square : 1.0f);
    });
  }

  CW_DEVICE void store(const State& state) const {
    const State column = sweep_.extra_of(state);
    const float c = sum_lanes<4>(c_);
    const float m[] = {sum_lanes<4>(m_[0]), sum_lanes<4>(m_[1])};
    if (lane() == 0) column.set(0, 0, c);
    if (lane() % 4 == 0) unrolled<2>([&](int h) { column.set(linear_row(h), 0, m[h]); });
    for_each_entry([&](int e, int i, int j, int row) {
      if (i <= j) column.set(row, 0, M_.x[e] * (i == j ? sweep_.key_map.square : 1.0f));
    });
  }

  /// Adds a chunk. Forwards, w is 1, or 0 in padding where y is 0 too, so w y is y. (B7)
  template <bool kBackwards>
  CW_DEVICE void add(const SharedTile<T> (&y)[1], const Vector& w) {
    Block y_t[4];
    Pair weights[8];
    unrolled<4>([&](int j) { y_t[j] = Block::template load<false, true>(y, 0, j); });
    unrolled<8>([&](int j) { weights[j] = w.pairs[4 * j + lane() % 4]; });
    const auto w_times_y = [&](int j, int matrix) {
      return weights[2 * j + matrix / 2] * unpack<T>(y_t[j].pair[0][matrix]);
    };
    const float unit =
        kBackwards ? unit_in_warp<16>([&](int i) { return w_times_y(i / 4, i % 4); }) : 1.0f;
    float c = 0;
    float m[2] = {};
    BlockSum M;
    unrolled<4>([&](int j) {
      Block w_y;  // Transposing it makes a right factor, and only reorders its four matrices.
      unrolled<4>([&](int matrix) {
        const Pair two = weights[2 * j + matrix / 2];
        const std::uint32_t entries = y_t[j].pair[0][matrix];
        const Pair terms = kBackwards ? w_times_y(j, matrix) : unpack<T>(entries);
        w_y.pair[0][matrix % 2 * 2 + matrix / 2] =
            kBackwards ? pack<T>(in_unit<T>(terms.first, unit), in_unit<T>(terms.second, unit))
                       : entries;
        m[matrix % 2] += terms.first + terms.second;
        if (matrix % 2 == 0) c += two.first + two.second;
      });
      M = y_t[j].times(w_y, M);
    });
    const float factor = sweep_.key_map.factor;
    c_ += c;
    unrolled<2>([&](int h) { m_[h] += factor * m[h]; });
    unrolled<8>([&](int e) { M_.x[e] += factor * factor * unit * M.x[e]; });
  }

  CW_DEVICE void publish(SharedMoments<T>& shared) const {
    const float unit = unit_in_warp<4>([&](int i) { return Pair{M_.x[2 * i], M_.x[2 * i + 1]}; });
    BlockSum M;
    unrolled<8>([&](int e) { M.x[e] = in_unit<T>(M_.x[e], unit); });
    if (kNeedsUnits<T> && lane() == 0) shared.M_unit = unit;
    const Block rounded = Block::left(M);  // M is its own transpose.
    const auto& matrices = rounded.pair[0];
    shared.M[lane()] = {{{matrices[0], matrices[2], matrices[1], matrices[3]}}};
    const float m[] = {sum_lanes<4>(m_[0]), sum_lanes<4>(m_[1])};
    const int column = lane() / 4;
    if (lane() % 4 < 2)
      shared.m[column / 2].x[2 * (lane() % 2) + column % 2] = lane() % 2 == 0 ? m[0] : m[1];
    if (lane() % 4 == column / 2) {  // This lane has M's diagonal in its two rows.
      shared.diagonal[column / 2].x[column % 2] = column % 2 == 0 ? M_.x[0] : M_.x[1];
      shared.diagonal[column / 2].x[2 + column % 2] = column % 2 == 0 ? M_.x[6] : M_.x[7];
    }
    if (lane() < 4) shared.c[lane()] = c_;
  }

 private:
  using Block = Block16<T>;

  /// One unit for an operand of which each lane has `pair(0)` to `pair(kCount - 1)`.
  template <int kCount, class Function>
  CW_DEVICE static float unit_in_warp(const Function& pair) {
    if constexpr (kNeedsUnits<T>) {
      Pair max_abs{};
      unrolled<kCount>([&](int i) {
        const Pair two = pair(i);
        max_abs = max_of(max_abs, {std::abs(two.first), std::abs(two.second)});
      });
      return top_unit(max_of_lanes(std::fmax(max_abs.first, max_abs.second)));
    } else {
      return 1;
    }
  }

  /// The row of the state that m_[h] is a part of, or one past the end.
  CW_DEVICE int linear_row(int h) const {
    const int i = lane() / 4 + 8 * h;
    return i < sweep_.K ? 1 + i : kSlots;
  }

  /// Calls f(element, its row and column of M, its row of the state or one past the end).
  template <class Function>
  CW_DEVICE void for_each_entry(const Function& f) const {
    unrolled<8>([&](int e) {
      const int i = row_of(e) % 16;
      const int j = column_of(e);
      const int last = larger(i, j);
      f(e, i, j, last < sweep_.K ? row_of_pair(smaller(i, j), last, sweep_.K) : kSlots);
    });
  }

  const Sweep& sweep_;
  float c_ = 0;
  float m_[2] = {};
  BlockSum M_;
};

}  // namespace chunkwise::kernels::based::CW_RUNG
