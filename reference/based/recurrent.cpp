#include "reference/based/recurrent.hpp"

#include <utility>

#include "reference/based/features.hpp"
#include "reference/retention/recurrent.hpp"

namespace chunkwise::reference::based {
namespace {

template <class Real>
Vector<double> no_decay(const Tokens<Real>& x) {
  return retention::for_each_token(x, /*log_gamma=*/0);
}

template <class Real>
Tokens<Real> features_of(const Tokens<Real>& x) {
  return {query_features(x.Q), key_features(x.K), x.V};  // (B2)
}

}  // namespace

template <class Real>
Outputs<Real> recurrent_forward(const Tokens<Real>& x, const Matrix<Real>& S) {
  return retention::recurrent_forward(features_of(x), no_decay(x), S);  // (B3), (B4)
}

template <class Real>
Gradients<Real> recurrent_backward(const Tokens<Real>& x, const Matrix<Real>& S,
                                   const Matrix<Real>& dY, const Matrix<Real>& E) {
  Gradients<Real> d = retention::recurrent_backward(features_of(x), no_decay(x), S, dY, E);
  d.tokens.Q = through_query_features(x.Q, std::move(d.tokens.Q));  // (B13)
  d.tokens.K = through_key_features(x.K, d.tokens.K);
  return d;
}

template Outputs<double> recurrent_forward(const Tokens<double>&, const Matrix<double>&);
template Outputs<float> recurrent_forward(const Tokens<float>&, const Matrix<float>&);
template Gradients<double> recurrent_backward(const Tokens<double>&, const Matrix<double>&,
                                              const Matrix<double>&, const Matrix<double>&);
template Gradients<float> recurrent_backward(const Tokens<float>&, const Matrix<float>&,
                                             const Matrix<float>&, const Matrix<float>&);

}  // namespace chunkwise::reference::based
