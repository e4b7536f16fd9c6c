// The decays over a run of tokens that each have a gate. It stands in for retention's Decay.
#pragma once

#include <cmath>
#include <utility>

#include "reference/retention/decay.hpp"
#include "reference/simple_gla/head.hpp"

namespace chunkwise::reference::simple_gla {

/// Each exponent is a sum of gates, and never a difference of two sums. So nothing overflows, and a
/// gate of minus infinity gives a plain zero. (G3)
template <class Real>
class Decay {
 public:
  explicit Decay(Gates g) : g_(std::move(g)) {}

  /// y: from the run's start to each token.
  Vector<Real> from_start() const { return exp_of(sums_before(g_) + g_); }

  /// f: from each token to the run's end.
  Vector<Real> to_end() const { return exp_of(sums_after(g_)); }

  /// Across the whole run.
  Real whole() const { return static_cast<Real>(std::exp(g_.sum())); }

  /// lower(D * X). A wide X stands for the last rows of a square one.
  Matrix<Real> mask(Matrix<Real> X) const {
    for (Index i = 0; i < X.rows(); ++i) {
      double exponent = 0;
      for (Index j = X.cols() - X.rows() + i; j >= 0; --j) {
        X(i, j) *= static_cast<Real>(std::exp(exponent));
        exponent += g_(j);
      }
    }
    return lower(std::move(X));
  }

  /// S <- whole() S + update.
  void advance(Matrix<Real>& S, const Matrix<Real>& update) const {
    retention::Decay<Real>(g_.sum(), 1).advance(S, update);
  }

 private:
  static Vector<Real> exp_of(const Gates& exponents) {
    return exponents.unaryExpr([](double x) { return static_cast<Real>(std::exp(x)); });
  }

  Gates g_;
};

}  // namespace chunkwise::reference::simple_gla
