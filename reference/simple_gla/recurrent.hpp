// Simple GLA token by token: its definition. It is retention's recurrence, (G1) and (G2), and only
// the gradient of the gates is new. Real is double or float.
#pragma once

#include <cmath>

#include "reference/retention/decay.hpp"
#include "reference/retention/recurrent.hpp"
#include "reference/rewind.hpp"
#include "reference/simple_gla/head.hpp"

namespace chunkwise::reference::simple_gla {

using retention::decay_before;
using retention::recurrent_forward;

/// dg, which needs each state beside its gradient.
template <class Real>
Vector<Real> recurrent_gate_gradient(const Tokens<Real>& x, const Gates& g, const Matrix<Real>& S,
                                     const Matrix<Real>& dO, Matrix<Real> E) {
  const auto next = [&](Index t, Matrix<Real> state) {
    decay_before<Real>(g, t).advance(state, x.K.row(t).transpose() * x.V.row(t));  // (G1)
    return state;
  };
  Vector<Real> dg(x.size());
  rewind(S, x.size(), /*tokens_per_step=*/1, next, [&](Index t, const Matrix<Real>& before) {
    decay_before<Real>(g, t + 1).advance(E, x.Q.row(t).transpose() * dO.row(t));
    dg(t) = static_cast<Real>(std::exp(g(t))) * E.cwiseProduct(before).sum();  // (G4)
  });
  return dg;
}

/// The gradients of a run from the state S, given dO for its outputs and E for its final state.
template <class Real>
Gradients<Real> recurrent_backward(const Tokens<Real>& x, const Gates& g, const Matrix<Real>& S,
                                   const Matrix<Real>& dO, const Matrix<Real>& E) {
  return {retention::recurrent_backward(x, g, S, dO, E), recurrent_gate_gradient(x, g, S, dO, E)};
}

}  // namespace chunkwise::reference::simple_gla
