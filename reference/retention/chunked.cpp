#include "reference/retention/chunked.hpp"

#include <algorithm>
#include <utility>

#include "reference/retention/decay.hpp"

namespace chunkwise::reference::retention {
namespace {

/// Causal linear attention with a decay, on any three matrices as queries, keys and values.
template <class Real>
struct Sweep {
  using Mat = Matrix<Real>;

  double log_gamma;
  Index C;
  Rounding<Real> round;

  /// First token to last. The state decays before each token.
  Outputs<Real> forward(const Tokens<Real>& x, const Mat& S) const { return in_parts(x, S, 1); }

  /// Last token to first. The state decays after each token.
  Outputs<Real> reverse(const Tokens<Real>& x, const Mat& E) const {
    const auto flipped = [](const Mat& X) -> Mat { return X.colwise().reverse(); };
    auto [O, S] = in_parts({flipped(x.Q), flipped(x.K), flipped(x.V)}, E, 0);
    return {flipped(O), std::move(S)};
  }

 private:
  /// The incoming state has decayed `lag` times when the first token reads it.
  Outputs<Real> in_chunks(const Tokens<Real>& x, Mat S, Index lag) const {
    const Decay<Real> gamma(log_gamma, std::min(C, x.size()));
    Mat O(x.size(), S.cols());
    for (const linear_attention::Run& chunk : linear_attention::runs(x.size(), C)) {
      const auto [Q, K, V] = x[chunk];
      const Vector<Real> y = gamma.powers(lag, chunk.size);
      const Vector<Real> f = gamma.powers(1 - lag, chunk.size).reverse();
      const Mat P = gamma.mask(product(Q, K.transpose()));                              // (R4)
      chunk.of(O) = y.asDiagonal() * product(Q, round(S)) + product(round(P), V);       // (R5)
      gamma.advance(S, chunk.size, product(K.transpose(), round(f.asDiagonal() * V)));  // (R6)
    }
    return {std::move(O), std::move(S)};
  }

  /// Rows of the state do not mix. A 16-bit kernel that cannot hold them all sweeps two parts, and
  /// rounds the output of each before it adds them. For the algebra, this is in_chunks().
  Outputs<Real> in_parts(const Tokens<Real>& x, Mat S, Index lag) const {
    constexpr Index kMostRows = 256;
    if (!round.is_16_bit() || S.rows() <= kMostRows) return in_chunks(x, std::move(S), lag);
    Mat O = Mat::Zero(x.size(), S.cols());
    for (const linear_attention::Run& rows : linear_attention::runs(S.rows(), kMostRows)) {
      const auto part_of = [&](const Mat& X) -> Mat { return X.middleCols(rows.begin, rows.size); };
      const Outputs<Real> part = in_chunks({part_of(x.Q), part_of(x.K), x.V}, rows.of(S), lag);
      O += round(part.O);
      rows.of(S) = part.S;
    }
    return {std::move(O), std::move(S)};
  }
};

}  // namespace

template <class Real>
Outputs<Real> chunked_forward(const Tokens<Real>& x, double log_gamma, const Matrix<Real>& S,
                              Index C, const Rounding<Real>& round) {
  return Sweep<Real>{log_gamma, C, round}.forward(x, S);
}

template <class Real>
Gradients<Real> chunked_backward(const Tokens<Real>& x, double log_gamma, const Matrix<Real>& S,
                                 const Matrix<Real>& dO, const Matrix<Real>& E, Index C,
                                 const Rounding<Real>& round) {
  const auto& [Q, K, V] = x;
  const Sweep<Real> sweep{log_gamma, C, round};
  Matrix<Real> dQ = sweep.forward({dO, V, K}, S.transpose()).O;  // (R7)
  Matrix<Real> dK = sweep.reverse({V, dO, Q}, E.transpose()).O;  // (R8)
  auto [dV, dS] = sweep.reverse({K, Q, dO}, E);                  // (R9)
  return {{std::move(dQ), std::move(dK), std::move(dV)}, std::move(dS)};
}

template Outputs<double> chunked_forward(const Tokens<double>&, double, const Matrix<double>&,
                                         Index, const Rounding<double>&);
template Outputs<float> chunked_forward(const Tokens<float>&, double, const Matrix<float>&, Index,
                                        const Rounding<float>&);
template Gradients<double> chunked_backward(const Tokens<double>&, double, const Matrix<double>&,
                                            const Matrix<double>&, const Matrix<double>&, Index,
                                            const Rounding<double>&);
template Gradients<float> chunked_backward(const Tokens<float>&, double, const Matrix<float>&,
                                           const Matrix<float>&, const Matrix<float>&, Index,
                                           const Rounding<float>&);

}  // namespace chunkwise::reference::retention
