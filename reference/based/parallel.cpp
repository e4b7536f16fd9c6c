#include "reference/based/parallel.hpp"

namespace chunkwise::reference::based {
namespace {

using linear_attention::kQueriesAtOnce;
using linear_attention::Run;
using linear_attention::runs;

/// P, given X = Q K': (B1) for a sequence, and (B5) for a chunk.
template <class Real>
Matrix<Real> scores(const Matrix<Real>& X) {
  return lower<Real>(1 + X.array() + X.array().square() / 2);
}

}  // namespace

template <class Real>
Matrix<Real> parallel_forward(const Tokens<Real>& x, const Rounding<Real>& round) {
  const auto& [Q, K, V] = x;
  Matrix<Real> Y(x.size(), V.cols());
  for (const Run& queries : runs(x.size(), kQueriesAtOnce)) {
    const Matrix<Real> X = product(queries.of(Q), queries.so_far(K).transpose());
    queries.of(Y) = product(round(scores(X)), queries.so_far(V));  // (B1)
  }
  return Y;
}

template <class Real>
Tokens<Real> parallel_backward(const Tokens<Real>& x, const Matrix<Real>& dY,
                               const Rounding<Real>& round) {
  const auto& [Q, K, V] = x;
  Tokens<Real> d = x.zeros_like();
  for (const Run& queries : runs(x.size(), kQueriesAtOnce)) {
    const Matrix<Real> X = product(queries.of(Q), queries.so_far(K).transpose());
    const Matrix<Real> dP =
        product(queries.of(dY), queries.so_far(V).transpose());                // N V' + dz_total
    const Matrix<Real> dX = round(lower<Real>(dP.array() * (1 + X.array())));  // (B9)
    queries.so_far(d.V) += product(round(scores(X)).transpose(), queries.of(dY));  // (B10)
    queries.of(d.Q) = product(dX, queries.so_far(K));                              // (B11)
    queries.so_far(d.K) += product(dX.transpose(), queries.of(Q));                 // (B12)
  }
  return d;
}

template Matrix<double> parallel_forward(const Tokens<double>&, const Rounding<double>&);
template Matrix<float> parallel_forward(const Tokens<float>&, const Rounding<float>&);
template Tokens<double> parallel_backward(const Tokens<double>&, const Matrix<double>&,
                                          const Rounding<double>&);
template Tokens<float> parallel_backward(const Tokens<float>&, const Matrix<float>&,
                                         const Rounding<float>&);

}  // namespace chunkwise::reference::based
