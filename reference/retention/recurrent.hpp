// Retention token by token: its definition. Real is double or float.
#pragma once

#include "reference/linear_attention.hpp"
#include "reference/matrix.hpp"

namespace chunkwise::reference::retention {

using linear_attention::Gradients;
using linear_attention::Outputs;
using linear_attention::Tokens;

/// The `g` of a constant decay.
template <class Real>
Vector<double> for_each_token(const Tokens<Real>& x, double log_gamma) {
  return Vector<double>::Constant(x.size(), log_gamma);
}

/// Runs the tokens from the state S. `g` has the logarithm of gamma for each token, so that simple
/// GLA can vary it.
template <class Real>
Outputs<Real> recurrent_forward(const Tokens<Real>& x, const Vector<double>& g, Matrix<Real> S);

/// The gradients of that run, given dO for its outputs and E for its final state.
template <class Real>
Gradients<Real> recurrent_backward(const Tokens<Real>& x, const Vector<double>& g, Matrix<Real> S,
                                   const Matrix<Real>& dO, Matrix<Real> E);

}  // namespace chunkwise::reference::retention
