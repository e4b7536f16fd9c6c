// Plain linear attention in its three forms, as docs/idea.md quotes them.

#include <doctest/doctest.h>

#include "reference/linear_attention.hpp"
#include "tests/reference/book.hpp"

namespace chunkwise::reference::test::book {
namespace {

using linear_attention::Run;
using linear_attention::runs;

Mat recurrent(const Mat& Q, const Mat& K, const Mat& V) {
  Mat S = Mat::Zero(K.cols(), V.cols());
  Mat O(V.rows(), V.cols());
  for (Index t = 0; t < V.rows(); ++t) {
    const Mat q = Q.row(t);  // Here the vectors are rows.
    const Mat k = K.row(t);
    const Mat v = V.row(t);
    S += product(k.transpose(), v);  // (A1)
    O.row(t) = product(q, S);        // (A2)
  }
  return O;
}

Mat parallel(const Mat& Q, const Mat& K, const Mat& V) {
  return product(lower(product(Q, K.transpose())), V);  // (A3)
}

Mat chunked(const Mat& all_Q, const Mat& all_K, const Mat& all_V, Index C) {
  Mat S = Mat::Zero(all_K.cols(), all_V.cols());
  Mat O(all_V.rows(), all_V.cols());
  for (const Run& chunk : runs(O.rows(), C)) {
    const Mat Q = chunk.of(all_Q);
    const Mat K = chunk.of(all_K);
    const Mat V = chunk.of(all_V);
    chunk.of(O) = product(Q, S) + parallel(Q, K, V);  // (A4)
    S += product(K.transpose(), V);                   // (A5)
  }
  return O;
}

TEST_CASE("the three forms of linear attention agree, at every chunk size") {
  constexpr Index kTokens = 20;
  const Mat Q = drawn("q", kTokens, 4);
  const Mat K = drawn("k", kTokens, 4);
  const Mat V = drawn("v", kTokens, 3);
  const Mat O = recurrent(Q, K, V);
  CHECK(agree(parallel(Q, K, V), O));
  for (Index C = 1; C <= kTokens; ++C) CHECK(agree(chunked(Q, K, V, C), O));
}

}  // namespace
}  // namespace chunkwise::reference::test::book
