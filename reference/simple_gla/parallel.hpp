// Simple GLA as attention. It is retention's parallel form with other decays, and only the gradient
// of the gates is new. Real is double or float.
#pragma once

#include "reference/retention/parallel.hpp"
#include "reference/rounding.hpp"
#include "reference/simple_gla/decay.hpp"
#include "reference/simple_gla/head.hpp"

namespace chunkwise::reference::simple_gla {

/// Runs the tokens from the state S. `round` is applied to each operand that the pass itself makes.
template <class Real>
Outputs<Real> parallel_forward(const Tokens<Real>& x, const Gates& g, const Matrix<Real>& S,
                               const Rounding<Real>& round) {
  return retention::parallel_forward(x, Decay<Real>(g), S, round);
}

/// A gate is in each decay that spans it: y, f, the whole run's, and D, in that order. (G5)
template <class Real>
Vector<Real> gate_gradient(const Tokens<Real>& x, const Decay<Real>& decay, const Matrix<Real>& S,
                           const Matrix<Real>& dO, const Matrix<Real>& E,
                           const Rounding<Real>& round) {
  const auto& [Q, K, V] = x;
  const Vector<Real> a = decay.from_start().cwiseProduct(row_dots(dO, product(Q, round(S))));
  const Vector<Real> b = decay.to_end().cwiseProduct(row_dots(V, product(K, round(E))));
  Vector<Real> dg = sums_from(a) + sums_before(b);
  dg.array() += decay.whole() * E.cwiseProduct(round(S)).sum();

  for (const Run& queries : linear_attention::runs(x.size(), linear_attention::kQueriesAtOnce)) {
    const Matrix<Real> dA = product(queries.of(dO), queries.so_far(V).transpose());
    const Matrix<Real> N = dA.cwiseProduct(retention::attention_map(x, decay, queries));
    for (Index i = 0; i < queries.size; ++i) {
      const Index attended = queries.begin + i + 1;
      dg.head(attended) += sums_before<Real>(N.row(i).head(attended));
    }
  }
  return dg;
}

/// The gradients of that run, given dO for its outputs and E for its final state.
template <class Real>
Gradients<Real> parallel_backward(const Tokens<Real>& x, const Gates& g, const Matrix<Real>& S,
                                  const Matrix<Real>& dO, const Matrix<Real>& E,
                                  const Rounding<Real>& round) {
  const Decay<Real> decay(g);
  return {retention::parallel_backward(x, decay, S, dO, E, round),
          gate_gradient(x, decay, S, dO, E, round)};
}

}  // namespace chunkwise::reference::simple_gla
