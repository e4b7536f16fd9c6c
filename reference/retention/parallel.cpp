#include "reference/retention/parallel.hpp"

#include <utility>

#include "reference/retention/decay.hpp"

namespace chunkwise::reference::retention {

using linear_attention::kQueriesAtOnce;
using linear_attention::runs;

template <class Real>
Matrix<Real> attention_map(const Tokens<Real>& x, double log_gamma, const Run& queries) {
  const Decay<Real> gamma(log_gamma, queries.end());
  return gamma.mask(product(queries.of(x.Q), queries.so_far(x.K).transpose()));  // (R3)
}

template <class Real>
Outputs<Real> parallel_forward(const Tokens<Real>& x, double log_gamma, Matrix<Real> S,
                               const Rounding<Real>& round) {
  const auto& [Q, K, V] = x;
  const Decay<Real> gamma(log_gamma, x.size());
  const Vector<Real> y = gamma.powers(1, x.size());
  const Vector<Real> f = gamma.powers(0, x.size()).reverse();

  Matrix<Real> O = y.asDiagonal() * product(Q, round(S));
  for (const Run& queries : runs(x.size(), kQueriesAtOnce)) {
    const Matrix<Real> A = round(attention_map(x, log_gamma, queries));
    queries.of(O) += product(A, queries.so_far(V));  // (R3)
  }
  gamma.advance(S, x.size(), product(K.transpose(), round(f.asDiagonal() * V)));  // (R6)
  return {std::move(O), std::move(S)};
}

template <class Real>
Gradients<Real> parallel_backward(const Tokens<Real>& x, double log_gamma, const Matrix<Real>& S,
                                  const Matrix<Real>& dO, Matrix<Real> E,
                                  const Rounding<Real>& round) {
  const auto& [Q, K, V] = x;
  const Decay<Real> gamma(log_gamma, x.size());
  const Vector<Real> y = gamma.powers(1, x.size());
  const Vector<Real> f = gamma.powers(0, x.size()).reverse();

  // Through the two states.
  Matrix<Real> dQ = y.asDiagonal() * product(dO, round(S).transpose());
  Matrix<Real> dK = f.asDiagonal() * product(V, round(E).transpose());
  Matrix<Real> dV = f.asDiagonal() * product(K, round(E));
  gamma.advance(E, x.size(), product(Q.transpose(), round(y.asDiagonal() * dO)));

  // Through the map. M is the gradient of Q K'.
  for (const Run& queries : runs(x.size(), kQueriesAtOnce)) {
    const Matrix<Real> A = round(attention_map(x, log_gamma, queries));
    const Matrix<Real> M =
        round(gamma.mask(product(queries.of(dO), queries.so_far(V).transpose())));
    queries.of(dQ) += product(M, queries.so_far(K));               // (R7)
    queries.so_far(dK) += product(M.transpose(), queries.of(Q));   // (R8)
    queries.so_far(dV) += product(A.transpose(), queries.of(dO));  // (R9)
  }
  return {{std::move(dQ), std::move(dK), std::move(dV)}, std::move(E)};
}

template Matrix<double> attention_map(const Tokens<double>&, double, const Run&);
template Matrix<float> attention_map(const Tokens<float>&, double, const Run&);
template Outputs<double> parallel_forward(const Tokens<double>&, double, Matrix<double>,
                                          const Rounding<double>&);
template Outputs<float> parallel_forward(const Tokens<float>&, double, Matrix<float>,
                                         const Rounding<float>&);
template Gradients<double> parallel_backward(const Tokens<double>&, double, const Matrix<double>&,
                                             const Matrix<double>&, Matrix<double>,
                                             const Rounding<double>&);
template Gradients<float> parallel_backward(const Tokens<float>&, double, const Matrix<float>&,
                                            const Matrix<float>&, Matrix<float>,
                                            const Rounding<float>&);

}  // namespace chunkwise::reference::retention
