// The equations of docs/path.md that only the kernels use, (P18) to (P22), written as the page has
// them. Each is compared with something that does not use it.
#include <doctest/doctest.h>

#include <vector>

#include "reference/path/tile.hpp"
#include "tests/reference/book.hpp"

namespace chunkwise::reference::test::book {
namespace {

using Tile = path::Tile<double>;
using Tokens = path::Tokens<double>;

constexpr Index kTiles = 3;  // R, the tiles in a block.
constexpr Index kC = 4;
constexpr Index kK = 5;

Mat identity(Index n) { return Mat::Identity(n, n); }

/// With unit directions, strengths up to 2, and no gate.
Tokens any_tokens(Index n) {
  return {.Q = drawn("Q", n, kK),
          .K = drawn("K", n, kK),
          .V = drawn("V", n, 1),
          .W = drawn("W", n, kK).rowwise().normalized(),
          .beta = drawn("beta", n, 1, 0, 2),
          .g = Vector<double>::Zero(n)};
}

path::WyStep<double> wy_step(const Tokens& x) { return {x, Rounding<double>()}; }

std::vector<Tile> tiles_of(const Tokens& x) {
  std::vector<Tile> tiles;
  for (Index t = 0; t < x.size(); t += kC) tiles.push_back(wy_step(x[{t, kC}]).forward());
  return tiles;
}

/// The definition: the product of the steps of tokens [begin, end), the latest on the left.
Mat steps(const Tokens& x, Index begin, Index end) {
  Mat product = identity(kK);
  for (Index t = begin; t < end; ++t) {
    product = (identity(kK) - x.beta(t) * x.W.row(t).transpose() * x.W.row(t)) * product;
  }
  return product;
}

/// What the scan over a block's tiles gives. Here tiles are numbered from 0.
struct Block {
  std::vector<Mat> Pi;  ///< One more than there are tiles. The last is P^B.
  Mat QB;
  Mat KB;
};

/// (P18)
Block scan(const std::vector<Tile>& tiles) {
  Block block{{identity(kK)}, Mat(kTiles * kC, kK), Mat(kTiles * kC, kK)};
  for (Index i = 0; i < kTiles; ++i) {
    block.QB.middleRows(i * kC, kC) = tiles[i].Qs * block.Pi[i];
    const Mat next = tiles[i].P * block.Pi[i];
    block.Pi.push_back(next);
  }
  Mat later = identity(kK);  // P_R ... P_{i+1}
  for (Index i = kTiles - 1; i >= 0; --i) {
    block.KB.middleRows(i * kC, kC) = tiles[i].Ke * later.transpose();
    later *= tiles[i].P;
  }
  return block;
}

TEST_CASE("(P18) a block moves its queries to its start, and keys to its end, as its steps do") {
  constexpr Index n = kTiles * kC;
  const Tokens x = any_tokens(n);
  const Block block = scan(tiles_of(x));
  CHECK(agree(block.Pi.back(), steps(x, 0, n)));
  for (Index t = 0; t < n; ++t) {
    CAPTURE(t);
    CHECK(agree(block.QB.row(t), x.Q.row(t) * steps(x, 0, t + 1)));
    CHECK(agree(block.KB.row(t), x.K.row(t) * steps(x, t + 1, n).transpose()));
  }
}

TEST_CASE("(P19) the fold gives each tile's P its gradient through the block's P and queries") {
  const std::vector<Tile> tiles = tiles_of(any_tokens(kTiles * kC));
  const Mat dPB = drawn("dPB", kK, kK);
  const Mat dQB = drawn("dQB", kTiles * kC, kK);
  const auto loss = [&](const std::vector<Tile>& at) {
    const Block block = scan(at);
    return block.Pi.back().cwiseProduct(dPB).sum() + block.QB.cwiseProduct(dQB).sum();
  };

  const Block block = scan(tiles);
  Mat N = dPB;
  for (Index i = kTiles - 1; i >= 0; --i) {
    const Mat dP = N * block.Pi[i].transpose();  // (P19)
    N = Mat(tiles[i].P.transpose() * N + tiles[i].Qs.transpose() * dQB.middleRows(i * kC, kC));

    // The loss is affine in one tile's P, so a difference over a step of 1 is its derivative.
    Mat derivative(kK, kK);
    for (Index entry = 0; entry < derivative.size(); ++entry) {
      std::vector<Tile> moved = tiles;
      moved[i].P(entry) += 1;
      derivative(entry) = loss(moved) - loss(tiles);
    }
    CAPTURE(i);
    CHECK(agree(dP, derivative));
  }
}

// path_test.cpp holds the reference's (P14) to (P16) to the derivatives of the definition.
TEST_CASE("(P20) to (P22) give the gradients that (P14) to (P16) do") {
  constexpr Index C = 7;
  const Tokens x = any_tokens(C);
  const auto& [Q, K, V, W, beta, g] = x;
  const Mat dA = lower<double>(drawn("dA", C, C));
  const Mat dQs = drawn("dQs", C, kK);
  const Mat dKe = drawn("dKe", C, kK);
  const Mat dP = drawn("dP", kK, kK);

  const Mat B = beta.asDiagonal();
  const Mat WW = strict_lower<double>(W * W.transpose());
  const auto inverse = [](const Mat& L) -> Mat {
    return L.triangularView<Eigen::UnitLower>().solve(identity(L.rows()));
  };
  const Mat T = inverse(B * WW);  // (P7)
  const Mat Tbar = inverse(WW * B);
  const Mat X = lower<double>(Q * W.transpose());  // (P8)
  const Mat Y = strict_lower<double>(W * K.transpose());

  const Mat fQ = -X * T;  // (P20)
  const Mat fP = -W.transpose() * T;
  const Mat fK = -Y.transpose() * Tbar.transpose();
  const Mat hQ = -lower<double>((dQs * W.transpose() + dA * Y.transpose()) * Tbar.transpose());
  const Mat hP = -dP * W.transpose() * Tbar.transpose();
  const Mat hK = -dKe * W.transpose() * T;
  const Mat whole_hK = Mat(hK + dA.transpose() * fQ).triangularView<Eigen::StrictlyUpper>();

  const Mat Z = fQ.transpose() * hQ + fP.transpose() * hP + hK.transpose() * fK;  // (P21)
  const Mat dbeta = -Z.diagonal();
  const Mat M = strict_lower<double>(B * Z * B);

  const Mat dQ = dQs + dA * K + hQ * B * W;  // (P22)
  const Mat dK = dKe + dA.transpose() * Q + whole_hK * B * W;
  const Mat dW = B * (hQ.transpose() * Q + fQ.transpose() * dQs + hP.transpose() +
                      fP.transpose() * dP + whole_hK.transpose() * K + fK.transpose() * dKe) +
                 (M + M.transpose()) * W;

  const Tokens expected = wy_step(x).backward({dA, dQs, dKe, dP, V, g, g, 0});
  CHECK(agree(dQ, expected.Q));
  CHECK(agree(dK, expected.K));
  CHECK(agree(dW, expected.W));
  CHECK(agree(dbeta, expected.beta));
}

}  // namespace
}  // namespace chunkwise::reference::test::book
