#include "reference/retention/recurrent.hpp"

#include <utility>

#include "reference/retention/decay.hpp"

namespace chunkwise::reference::retention {
namespace {

/// One token, with its vectors as columns.
template <class Real>
struct Token {
  Vector<Real> q, k, v;
};

template <class Real>
Token<Real> token_at(const Tokens<Real>& x, Index t) {
  return {x.Q.row(t), x.K.row(t), x.V.row(t)};
}

}  // namespace

template <class Real>
Outputs<Real> recurrent_forward(const Tokens<Real>& x, const Vector<double>& g, Matrix<Real> S) {
  Matrix<Real> O(x.size(), S.cols());
  for (Index t = 0; t < x.size(); ++t) {
    const auto [q, k, v] = token_at(x, t);
    decay_before<Real>(g, t).advance(S, k * v.transpose());  // (R1)
    const Vector<Real> o = S.transpose() * q;                // (R2)
    O.row(t) = o;
  }
  return {std::move(O), std::move(S)};
}

template <class Real>
Gradients<Real> recurrent_backward(const Tokens<Real>& x, const Vector<double>& g, Matrix<Real> S,
                                   const Matrix<Real>& dO, Matrix<Real> E) {
  Tokens<Real> d = x.zeros_like();
  for (Index t = 0; t < x.size(); ++t) {
    const auto [q, k, v] = token_at(x, t);
    const Vector<Real> d_o = dO.row(t);
    decay_before<Real>(g, t).advance(S, k * v.transpose());  // (R1)
    const Vector<Real> dq = S * d_o;                         // (R7)
    d.Q.row(t) = dq;
  }

  for (Index t = x.size() - 1; t >= 0; --t) {
    const auto [q, k, v] = token_at(x, t);
    const Vector<Real> d_o = dO.row(t);
    decay_before<Real>(g, t + 1).advance(E, q * d_o.transpose());
    const Vector<Real> dk = E * v;              // (R8)
    const Vector<Real> dv = E.transpose() * k;  // (R9)
    d.K.row(t) = dk;
    d.V.row(t) = dv;
  }
  return {std::move(d), decay_before<Real>(g, 0).from_start().value() * E};
}

template Outputs<double> recurrent_forward(const Tokens<double>&, const Vector<double>&,
                                           Matrix<double>);
template Outputs<float> recurrent_forward(const Tokens<float>&, const Vector<double>&,
                                          Matrix<float>);
template Gradients<double> recurrent_backward(const Tokens<double>&, const Vector<double>&,
                                              Matrix<double>, const Matrix<double>&,
                                              Matrix<double>);
template Gradients<float> recurrent_backward(const Tokens<float>&, const Vector<double>&,
                                             Matrix<float>, const Matrix<float>&, Matrix<float>);

}  // namespace chunkwise::reference::retention
