// Retention as attention: each token against every earlier one. Real is double or float.
//
// `decay` is a Decay for all the tokens. Simple GLA passes its own, with a gate for each token.
#pragma once

#include <utility>

#include "reference/linear_attention.hpp"
#include "reference/matrix.hpp"
#include "reference/rounding.hpp"

namespace chunkwise::reference::retention {

using linear_attention::Gradients;
using linear_attention::kQueriesAtOnce;
using linear_attention::Outputs;
using linear_attention::Run;
using linear_attention::runs;
using linear_attention::Tokens;

/// The rows of the attention map for some queries, as far as the last of them attends.
template <class Real>
Matrix<Real> attention_map(const Tokens<Real>& x, const auto& decay, const Run& queries) {
  return decay.mask(product(queries.of(x.Q), queries.so_far(x.K).transpose()));  // (R3)
}

/// The state after the tokens, if it was S before them.
template <class Real>
Matrix<Real> state_after(const Tokens<Real>& x, const auto& decay, Matrix<Real> S,
                         const Rounding<Real>& round) {
  const Vector<Real> f = decay.to_end();
  decay.advance(S, product(x.K.transpose(), round(f.asDiagonal() * x.V)));  // (R6)
  return S;
}

/// Runs the tokens from the state S. `round` is as in the chunked form.
template <class Real>
Outputs<Real> parallel_forward(const Tokens<Real>& x, const auto& decay, const Matrix<Real>& S,
                               const Rounding<Real>& round) {
  const Vector<Real> y = decay.from_start();
  Matrix<Real> O = y.asDiagonal() * product(x.Q, round(S));
  for (const Run& queries : runs(x.size(), kQueriesAtOnce)) {
    const Matrix<Real> A = round(attention_map(x, decay, queries));
    queries.of(O) += product(A, queries.so_far(x.V));  // (R3)
  }
  return {std::move(O), state_after(x, decay, S, round)};
}

/// The gradients of that run, given dO for its outputs and E for its final state.
template <class Real>
Gradients<Real> parallel_backward(const Tokens<Real>& x, const auto& decay, const Matrix<Real>& S,
                                  const Matrix<Real>& dO, Matrix<Real> E,
                                  const Rounding<Real>& round) {
  const auto& [Q, K, V] = x;
  const Vector<Real> y = decay.from_start();
  const Vector<Real> f = decay.to_end();

  // Through the two states.
  Matrix<Real> dQ = y.asDiagonal() * product(dO, round(S).transpose());
  Matrix<Real> dK = f.asDiagonal() * product(V, round(E).transpose());
  Matrix<Real> dV = f.asDiagonal() * product(K, round(E));
  decay.advance(E, product(Q.transpose(), round(y.asDiagonal() * dO)));

  // Through the map. M is the gradient of Q K'.
  for (const Run& queries : runs(x.size(), kQueriesAtOnce)) {
    const Matrix<Real> A = round(attention_map(x, decay, queries));
    const Matrix<Real> M =
        round(decay.mask(product(queries.of(dO), queries.so_far(V).transpose())));
    queries.of(dQ) += product(M, queries.so_far(K));               // (R7)
    queries.so_far(dK) += product(M.transpose(), queries.of(Q));   // (R8)
    queries.so_far(dV) += product(A.transpose(), queries.of(dO));  // (R9)
  }
  return {{std::move(dQ), std::move(dK), std::move(dV)}, std::move(E)};
}

}  // namespace chunkwise::reference::retention
