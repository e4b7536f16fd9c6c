// The extra column of Based's state, which needs no features.
//
// It holds the sum of w times the features of y, where w is a token's extra value. Those are just
// three moments, and a query's features read a quadratic form from them:
//
//     c = sum of w      m = sum of w y      M = sum of w y y'      z = c + m'x + x'M x / 2
//
// M is one block of 16 x 16, where a column of features would cost the tensor cores as much as 64.
#pragma once

#include "cuda/based/chunked/features.cuh"
#include "cuda/based/chunked/sweeps.cuh"
#include "cuda/tile/blocks.cuh"

namespace chunkwise::kernels::based::CW_RUNG {

/// The moments before a chunk, in shared memory, as each lane of a reading warp wants them.
template <class T>
struct SharedMoments {
  alignas(16) Block16<T> M[kWarp];  ///< A right factor.
  Quad m[4];
  float c;

  /// For this warp's 16 vectors x: the gradient of z, at `part` of the way from 0 to each.
  CW_DEVICE BlockSum slope_at(const Block16<T>& x, float factor, float part = 1) const {
    const Quad own_m = m[lane() % 4];
    BlockSum slope = x.times(M[lane()]);
    unrolled<8>([&](int e) {
      slope.x[e] = factor * (own_m.x[e / 4 * 2 + e % 2] + part * factor * slope.x[e]);
    });
    return slope;
  }

  /// This lane's terms of z, for each of its two rows. Four lanes' add up to z. (B6)
  CW_DEVICE Pair terms_of_z(const Block16<T>& x, float factor) const {
    const BlockSum slope = slope_at(x, factor, 0.5f);
    float terms[] = {c / 4, c / 4};
    unrolled<4>([&](int matrix) {
      const Pair two = unpack<T>(x.pair[0][matrix]);
      terms[matrix % 2] += two.first * slope.x[2 * matrix] + two.second * slope.x[2 * matrix + 1];
    });
    return {terms[0], terms[1]};
  }
};

/// This warp's 16 vectors of a chunk, as a left factor.
template <class T>
CW_DEVICE Block16<T> own_vectors(const SharedTile<T> (&x)[1]) {
  return Block16<T>::template load<false>(x, warp_in_group(), 0);
}

/// One warp carries them. y comes as it is, and the sweep's map scales it.
template <class T>
class Moments {
 public:
  CW_DEVICE Moments(const Sweep& sweep, const State& state) : sweep_(sweep) {
    const State column = sweep.extra_of(state);
    c_ = column.get(0, 0);
    for_each_entry([&](int e, int i, int j, int row) {
      m_.x[e] = j < sweep.K ? column.get(1 + j, 0) : 0.0f;
      M_.x[e] = column.get(row, 0) * (i == j ? 2 * sweep.query_map.square : 1.0f);
    });
  }

  CW_DEVICE void store(const State& state) const {
    const State column = sweep_.extra_of(state);
    sync_warp();  // The first state, which may be in the same place, has been read.
    if (lane() == 0) column.set(0, 0, c_);
    for_each_entry([&](int e, int i, int j, int row) {
      if (i == 0 && j < sweep_.K) column.set(1 + j, 0, m_.x[e]);
      if (i <= j) column.set(row, 0, M_.x[e] * (i == j ? sweep_.key_map.square : 1.0f));
    });
  }

  /// (B7)
  CW_DEVICE void add(const SharedTile<T> (&y)[1], const Vector& w) {
    const Block ones = Block::left({{1, 1, 1, 1, 1, 1, 1, 1}});
    BlockSum m;
    BlockSum M;
    unrolled<4>([&](int j) {
      Block w_y = Block::template load<true>(y, j, 0);
      Block::for_each([&](int /*term*/, int matrix) {
        const Pair weights = w.pairs[8 * j + 4 * (matrix % 2) + lane() % 4];
        const Pair entries = unpack<T>(w_y.pair[0][matrix]);
        w_y.pair[0][matrix] =
            pack<T>(weights.first * entries.first, weights.second * entries.second);
      });
      m = ones.times(w_y, m);
      M = Block::template load<false, true>(y, 0, j).times(w_y, M);
    });
    const float factor = sweep_.key_map.factor;
    c_ += sum_lanes(w.pairs[lane()].first + w.pairs[lane()].second);
    unrolled<8>([&](int e) {
      m_.x[e] += factor * m.x[e];
      M_.x[e] += factor * factor * M.x[e];
    });
  }

  CW_DEVICE void publish(SharedMoments<T>& shared) const {
    shared.M[lane()] = Block::left(M_).as_right();
    if (lane() < 4) shared.m[lane()] = {{m_.x[0], m_.x[1], m_.x[4], m_.x[5]}};
    if (lane() == 0) shared.c = c_;
  }

 private:
  using Block = Block16<T>;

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
  BlockSum m_;  ///< In every row.
  BlockSum M_;
};

}  // namespace chunkwise::kernels::based::CW_RUNG
