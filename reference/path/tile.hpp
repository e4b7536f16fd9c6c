// The WY step of PaTH: all that the rest of a sequence needs to know of C consecutive tokens.
#pragma once

#include <limits>

#include "core/convert.hpp"
#include "reference/inverse.hpp"
#include "reference/matrix.hpp"
#include "reference/path/head.hpp"
#include "reference/rounding.hpp"

namespace chunkwise::reference::path {

/// A tile as attention sees it, or the gradient of that. Its steps and gates are folded in.
template <class Real>
struct Tile {
  Matrix<Real> A;   ///< C x C, the logits of its queries on its own keys.
  Matrix<Real> Qs;  ///< C x K, its queries, moved back to its start.
  Matrix<Real> Ke;  ///< C x K, its keys, moved on to its end.
  Matrix<Real> P;   ///< K x K, the product of all its steps, H_C ... H_1.
  Matrix<Real> V;   ///< C x V
  Vector<Real> gs;  ///< The sum of the gates from its start to each query.
  Vector<Real> ge;  ///< The sum from each key to its end.
  Real gp;          ///< The sum of them all.

  /// Room for its gradient.
  Tile zeros_like() const {
    const auto zeros = [](const auto& X) { return X.Zero(X.rows(), X.cols()); };
    return {zeros(A), zeros(Qs), zeros(Ke), zeros(P), zeros(V), zeros(gs), zeros(ge), 0};
  }
};

/// How a sound kernel rounds whatever moves a query or a key. The errors of all the steps between
/// the two add up, so it keeps 11 bits even when its inputs have the 8 of bfloat16.
template <class Real>
Rounding<Real> transport_rounding(const Rounding<Real>& round) {
  return round.is_16_bit() ? Rounding<Real>(kTensorFloat32) : round;
}

/// The equations of C tokens.
template <class Real>
class WyStep {
  using Mat = Matrix<Real>;
  using Vec = Vector<Real>;

 public:
  WyStep(const Tokens<Real>& tokens, const Rounding<Real>& rounding)
      : x(tokens), round(rounding), fine(transport_rounding(rounding)) {
    x.W = fine(x.W);
    const auto& [Q, K, V, W, beta, g] = x;
    WW = strict_lower(product(W, W.transpose()));
    T = inverse_of_identity_plus<Real>(beta.asDiagonal() * WW, fine, core::kFloat16);  // (P7)
    Tb = fine(T * beta.asDiagonal());
    X = fine(lower(product(Q, W.transpose())));  // (P8)
    Y = fine(strict_lower(product(W, K.transpose())));
    F = fine(product(X, Tb));
    E = fine(product(Tb, Y));
  }

  Tile<Real> forward() const {
    const auto& [Q, K, V, W, beta, g] = x;
    const Mat I = Mat::Identity(W.cols(), W.cols());
    Tile<Real> tile{
        .A = product(Q, K.transpose()) - product(F, Y),  // (P9)
        .Qs = round(Q - product(F, W)),
        .Ke = fine(K - product(E.transpose(), W)),
        .P = fine(I - product(W.transpose(), fine(product(Tb, W)))),
        .V = V,
        .gs = sums_before(g) + g,  // (P10)
        .ge = sums_after(g),
        .gp = g.sum(),
    };
    // Each G_i - G_j is summed as g_{j+1} + ... + g_i, so a huge gate costs the others no digits.
    for (Index i = 0; i < x.size(); ++i) {
      tile.A.row(i).head(i + 1) += sums_after<Real>(g.head(i + 1)).transpose();
      tile.A.row(i).tail(x.size() - 1 - i).fill(-std::numeric_limits<Real>::infinity());
    }
    return tile;
  }

  /// The gradients of the tokens, given that of the tile.
  Tokens<Real> backward(const Tile<Real>& d) const {
    const auto& [Q, K, V, W, beta, g] = x;
    const auto times = [&](const Mat& left, const Mat& right) {
      return product(round(left), round(right));
    };

    // (P14) Back through (P9) and (P8).
    const Mat WdP = times(W, d.P);
    const Mat dF = -times(d.A, Y.transpose()) - times(d.Qs, W.transpose());
    const Mat dE = -times(W, d.Ke.transpose());
    const Mat dX = lower(times(dF, Tb.transpose()));
    const Mat dY = strict_lower<Real>(times(Tb.transpose(), dE) - times(F.transpose(), d.A));
    const Mat dTb = lower<Real>(times(X.transpose(), dF) + times(dE, Y.transpose()) -
                                times(WdP, W.transpose()));

    // (P15) Back through the inverse.
    const Mat dL =
        -strict_lower(times(times(T.transpose(), dTb * beta.asDiagonal()), T.transpose()));
    const Mat M = beta.asDiagonal() * dL;
    const Vec dbeta = dTb.cwiseProduct(T).colwise().sum().transpose() + row_dots(dL, WW);

    const Mat dQ = d.Qs + times(d.A, K) + times(dX, W);  // (P16)
    const Mat dK = d.Ke + times(d.A.transpose(), Q) + times(dY.transpose(), W);
    Mat dW = times(dX.transpose(), Q) + times(dY, K) + times(M + M.transpose(), W);
    dW -= times(F.transpose(), d.Qs) + times(E, d.Ke);
    dW -= times(Tb, times(W, d.P.transpose())) + times(Tb.transpose(), WdP);

    return {dQ, dK, d.V, dW, dbeta, gate_gradient(d)};
  }

 private:
  /// (P17) A gate is in each logit that spans it, and in no other. So nothing here cancels.
  static Vec gate_gradient(const Tile<Real>& d) {
    Mat from_row = d.A;  // Entry (t, j) becomes the sum of dA_ij over i >= t.
    for (Index t = from_row.rows() - 2; t >= 0; --t) from_row.row(t) += from_row.row(t + 1);
    const Vec dg = strict_lower(from_row).rowwise().sum() + sums_from(d.gs) + sums_before(d.ge);
    return dg.array() + d.gp;
  }

  Tokens<Real> x;
  Rounding<Real> round;
  Rounding<Real> fine;
  Mat WW;  // C x C, as are the rest: strict_lower(W W')
  Mat T;   // (I + diag(beta) WW)^-1, the delta rule's T with w for k
  Mat Tb;  // T diag(beta)
  Mat X;   // each query along each direction up to it
  Mat Y;   // each key along each direction after it
  Mat F;   // how much of each direction each query loses on its way to the start
  Mat E;   // how much of each direction each key loses on its way to the end
};

}  // namespace chunkwise::reference::path
