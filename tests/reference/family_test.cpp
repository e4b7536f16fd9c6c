// Those reductions of docs/family.md that no operator's own tests show.

#include <doctest/doctest.h>

#include <cmath>

#include "reference/delta_rule/recurrent.hpp"
#include "reference/iplr/recurrent.hpp"
#include "reference/path/recurrent.hpp"
#include "reference/retention/recurrent.hpp"
#include "tests/reference/book.hpp"

namespace chunkwise::reference::test::book {
namespace {

constexpr Index kTokens = 20;

struct Head {
  Mat Q = drawn("q", kTokens, 4);
  Mat K = drawn("k", kTokens, 4);
  Mat V = drawn("v", kTokens, 3);
  Mat S = Mat::Zero(4, 3);
};

TEST_CASE_FIXTURE(Head, "retention that does not decay is linear attention") {
  const Mat O = product(lower(product(Q, K.transpose())), V);  // (A3)
  CHECK(agree(retention::recurrent_forward<double>({Q, K, V}, 0, S).O, O));
}

TEST_CASE_FIXTURE(Head, "the gated delta rule on v / beta tends to retention as beta tends to 0") {
  const Mat O = retention::recurrent_forward<double>({Q, K, V}, -0.1, S).O;
  const Vector<double> ones = Vector<double>::Ones(kTokens);
  for (const double beta : {1e-3, 1e-6, 1e-9}) {
    const delta_rule::Tokens<double> x{Q, K, V / beta, beta * ones, -0.1 * ones};
    CHECK(relative_error(delta_rule::recurrent_forward(x, S).O, O) < beta);
  }
}

TEST_CASE_FIXTURE(Head, "PaTH's logits are IPLR's outputs when each token has its own channel") {
  const Mat W = drawn("w", kTokens, 4);
  const Vector<double> beta = drawn("beta", kTokens, 1, 0, 2);
  const Mat I = Mat::Identity(kTokens, kTokens);
  const iplr::Tokens<double> steps{Q, K, I, beta.asDiagonal() * -W, W};
  const Mat logits = iplr::recurrent_forward<double>(steps, Mat::Zero(4, kTokens)).O;

  Mat softmax = lower<double>(logits.unaryExpr([](double x) { return std::exp(x); }));
  for (Index t = 0; t < kTokens; ++t) softmax.row(t) /= softmax.row(t).sum();
  const path::Tokens<double> x{Q, K, V, W, beta, Vector<double>::Zero(kTokens)};
  CHECK(agree(path::recurrent_forward(x).O, product(softmax, V)));
}

}  // namespace
}  // namespace chunkwise::reference::test::book
