// The powers of one head's constant decay.
// The labels in this folder are the equations of docs/retention.md.
#pragma once

#include <cmath>
#include <utility>

#include "reference/matrix.hpp"

namespace chunkwise::reference::retention {

/// gamma, for up to n tokens at a time. Each power is the exponential of a multiple of the
/// logarithm, so a gamma that Real cannot tell from 1 still decays.
template <class Real>
class Decay {
 public:
  Decay(double log_gamma, Index n) : powers_(Vector<double>::Ones(n + 1)) {
    for (Index i = 1; i <= n; ++i) powers_(i) = std::exp(static_cast<double>(i) * log_gamma);
  }

  /// gamma^first, gamma^(first + 1), and so on: n of them.
  Vector<Real> powers(Index first, Index n) const {
    return powers_.segment(first, n).template cast<Real>();
  }

  /// lower(D * X), where D_ij = gamma^(i - j). A wide X stands for the last rows of a square one.
  Matrix<Real> mask(Matrix<Real> X) const {
    for (Index i = 0; i < X.rows(); ++i) {
      const Index token = X.cols() - X.rows() + i;
      for (Index j = 0; j <= token; ++j) X(i, j) *= static_cast<Real>(powers_(token - j));
    }
    return lower(std::move(X));
  }

  /// S <- gamma^n S + update. A slow decay takes about one last place off S, so gamma S alone would
  /// round the same way at every step, and drift. The loss goes in with the update instead.
  void advance(Matrix<Real>& S, Index n, const Matrix<Real>& update) const {
    if (powers_(n) > 0.5) {
      S += static_cast<Real>(powers_(n) - 1) * S + update;
    } else {
      S = static_cast<Real>(powers_(n)) * S + update;
    }
  }

 private:
  Vector<double> powers_;
};

}  // namespace chunkwise::reference::retention
