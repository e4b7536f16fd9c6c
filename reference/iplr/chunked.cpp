#include "reference/iplr/chunked.hpp"

#include <utility>
#include <vector>

#include "reference/inverse.hpp"

namespace chunkwise::reference::iplr {
namespace {

/// The equations of C tokens. Each takes the state before them as S, or the gradient of the state
/// after them as E. Where those are operands, the caller passes a rounded copy.
template <class Real>
class Chunk {
  using Mat = Matrix<Real>;

 public:
  Chunk(Tokens<Real> tokens, const Rounding<Real>& rounding)
      : x(std::move(tokens)), round(rounding) {}

  /// U, C x V: row t is the u of (I1).
  Mat written(const Mat& S) const {
    const auto& [Q, K, V, A, B] = x;
    return round(product(T(), round(product(A, S) + product(strict_lower_of(A, K), V))));  // (I4)
  }

  /// C x V
  Mat output(const Mat& S, const Mat& U) const {
    const auto& [Q, K, V, A, B] = x;
    return product(Q, S) + product(lower_of(Q, K), V) + product(lower_of(Q, B), U);  // (I5)
  }

  /// What the chunk adds to the state.
  Mat state_update(const Mat& U) const {
    return product(x.K.transpose(), x.V) + product(x.B.transpose(), U);  // (I6)
  }

  ChunkFactors<Real> factors() const {
    const auto& [Q, K, V, A, B] = x;
    const Mat inverse = T();
    const Mat W = product(inverse, A);  // (I7)
    const Mat U0 = product(inverse, round(product(strict_lower_of(A, K), V)));
    return {inverse, W, U0};
  }

  /// C x V: the gradient of U, with what it passes to later rows of U.
  Mat Z(const Mat& E, const Mat& dO) const {
    const auto& [Q, K, V, A, B] = x;
    const Mat direct = product(B, E) + product(lower_of(Q, B).transpose(), dO);
    return round(product(T().transpose(), round(direct)));  // (I8)
  }

  Mat dV(const Mat& E, const Mat& dO, const Mat& Z) const {
    const auto& [Q, K, V, A, B] = x;
    return product(K, E) + product(lower_of(Q, K).transpose(), dO) +
           product(strict_lower_of(A, K).transpose(), Z);  // (I9)
  }

  /// What the chunk adds to the state's gradient.
  Mat gradient_update(const Mat& dO, const Mat& Z) const {
    return product(x.Q.transpose(), dO) + product(x.A.transpose(), Z);  // (I10)
  }

  Mat dQ(const Mat& S, const Mat& U, const Mat& dO) const {
    const auto& [Q, K, V, A, B] = x;
    return product(dO, S.transpose()) + product(lower_of(dO, V), K) +
           product(lower_of(dO, U), B);  // (I11)
  }

  Mat dA(const Mat& S, const Mat& U, const Mat& Z) const {
    const auto& [Q, K, V, A, B] = x;
    return product(Z, S.transpose()) + product(strict_lower_of(Z, V), K) +
           product(strict_lower_of(Z, U), B);  // (I11)
  }

  /// The gradient of the keys along which the values Y were written: dK for V, and dB for U.
  Mat d_keys(const Mat& Y, const Mat& E, const Mat& dO, const Mat& Z) const {
    const auto& [Q, K, V, A, B] = x;
    return product(Y, E.transpose()) + product(lower_of(dO, Y).transpose(), Q) +
           product(strict_lower_of(Z, Y).transpose(), A);  // (I12)
  }

 private:
  /// C x C. Nothing bounds a and b, so its blocks need the range of float32.
  Mat T() const {
    const Mat L = -strict_lower(product(x.A, x.B.transpose()));
    return inverse_of_identity_plus(L, round, kTensorFloat32);  // (I3)
  }

  /// lower(X Y') and strict_lower(X Y'), as operands.
  Mat lower_of(const Mat& X, const Mat& Y) const { return round(lower(product(X, Y.transpose()))); }
  Mat strict_lower_of(const Mat& X, const Mat& Y) const {
    return round(strict_lower(product(X, Y.transpose())));
  }

  Tokens<Real> x;
  Rounding<Real> round;
};

}  // namespace

template <class Real>
Outputs<Real> chunked_forward(const Tokens<Real>& x, Matrix<Real> S, Index C,
                              const Rounding<Real>& round) {
  Matrix<Real> O(x.size(), S.cols());
  for (const Run& rows : linear_attention::runs(x.size(), C)) {
    const Chunk<Real> chunk(x[rows], round);
    const Matrix<Real> copy = round(S);
    const Matrix<Real> U = chunk.written(copy);
    rows.of(O) = chunk.output(copy, U);
    S += chunk.state_update(U);
  }
  return {std::move(O), std::move(S)};
}

template <class Real>
Gradients<Real> chunked_backward(const Tokens<Real>& x, const Matrix<Real>& S,
                                 const Matrix<Real>& dO, Matrix<Real> E, Index C,
                                 const Rounding<Real>& round) {
  const std::vector<Run> chunks = linear_attention::runs(x.size(), C);
  Tokens<Real> d = x.zeros_like();
  Matrix<Real> U(x.size(), S.cols());
  Matrix<Real> Z(x.size(), S.cols());

  // First to last, for what was written.
  Matrix<Real> state = S;
  for (const Run& rows : chunks) {
    const Chunk<Real> chunk(x[rows], round);
    rows.of(U) = chunk.written(round(state));
    state += chunk.state_update(rows.of(U));
  }

  // Last to first, for all that needs E.
  for (Index i = std::ssize(chunks) - 1; i >= 0; --i) {
    const Run& rows = chunks[i];
    const Chunk<Real> chunk(x[rows], round);
    const Matrix<Real> copy = round(E);
    rows.of(Z) = chunk.Z(copy, rows.of(dO));
    rows.of(d.V) = chunk.dV(copy, rows.of(dO), rows.of(Z));
    rows.of(d.K) = chunk.d_keys(rows.of(x.V), copy, rows.of(dO), rows.of(Z));
    rows.of(d.B) = chunk.d_keys(rows.of(U), copy, rows.of(dO), rows.of(Z));
    E += chunk.gradient_update(rows.of(dO), rows.of(Z));
  }

  // First to last again, for all that needs S. With U known, the states are plain sums.
  state = S;
  for (const Run& rows : chunks) {
    const Chunk<Real> chunk(x[rows], round);
    const Matrix<Real> copy = round(state);
    rows.of(d.Q) = chunk.dQ(copy, rows.of(U), rows.of(dO));
    rows.of(d.A) = chunk.dA(copy, rows.of(U), rows.of(Z));
    state += chunk.state_update(rows.of(U));
  }
  return {std::move(d), std::move(E)};
}

template <class Real>
ChunkFactors<Real> chunk_factors(const Tokens<Real>& x, const Rounding<Real>& round) {
  return Chunk<Real>(x, round).factors();
}

template Outputs<double> chunked_forward(const Tokens<double>&, Matrix<double>, Index,
                                         const Rounding<double>&);
template Outputs<float> chunked_forward(const Tokens<float>&, Matrix<float>, Index,
                                        const Rounding<float>&);
template Gradients<double> chunked_backward(const Tokens<double>&, const Matrix<double>&,
                                            const Matrix<double>&, Matrix<double>, Index,
                                            const Rounding<double>&);
template Gradients<float> chunked_backward(const Tokens<float>&, const Matrix<float>&,
                                           const Matrix<float>&, Matrix<float>, Index,
                                           const Rounding<float>&);
template ChunkFactors<double> chunk_factors(const Tokens<double>&, const Rounding<double>&);
template ChunkFactors<float> chunk_factors(const Tokens<float>&, const Rounding<float>&);

}  // namespace chunkwise::reference::iplr
