// How much of a state survives from one token of a chunk to another.
#pragma once

#include <cmath>

#include "reference/matrix.hpp"

namespace chunkwise::reference {

/// The decays within a chunk of C tokens, where G is the running sum of the log gate g.
template <class Real>
struct Decays {
  Matrix<Real> D;  ///< C x C. From token j to token i: exp(G_i - G_j), and 0 above the diagonal.
  Vector<Real> y;  ///< From the chunk's start to token i: exp(G_i).
  Vector<Real> f;  ///< From token j to the chunk's end: exp(G_last - G_j).
  Real y_last;     ///< Across the whole chunk: exp(G_last).
};

/// Each exponent G_i - G_j is summed as g_{j+1} + ... + g_i, and only for j <= i. So nothing
/// overflows, a huge gate costs the later ones no digits, and g = -infinity gives a plain zero.
template <class Real>
Decays<Real> decays(const Vector<Real>& g) {
  const Index C = g.size();
  Matrix<Real> D = Matrix<Real>::Zero(C, C);
  Vector<Real> y(C);
  for (Index i = 0; i < C; ++i) {
    Real exponent = 0;
    for (Index j = i; j >= 0; --j) {
      D(i, j) = std::exp(exponent);
      exponent += g(j);
    }
    y(i) = std::exp(exponent);
  }
  return {.D = D, .y = y, .f = D.row(C - 1).transpose(), .y_last = y(C - 1)};
}

}  // namespace chunkwise::reference
