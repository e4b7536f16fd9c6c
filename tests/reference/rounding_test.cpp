// Measures what each rounding costs the delta rule's output, and holds the table of
// docs/numerics.md to that.

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "harness/cases/generate.hpp"
#include "harness/judge/judge.hpp"
#include "reference/delta_rule/chunked.hpp"
#include "reference/inverse.hpp"
#include "tests/reference/book.hpp"

namespace chunkwise::reference::test::book {
namespace {

using delta_rule::Tokens;
using harness::Keys;

constexpr Index kTokens = 512;
constexpr Index kSize = 64;  // Of a key, a value and a chunk.

/// The table's columns, and its rows of one rounding each.
constexpr std::array kRegimes{harness::Regime{.keys = Keys::random, .beta = {0, 1}},
                              harness::Regime{.keys = Keys::cosine_99, .beta = {0, 2}},
                              harness::Regime{.keys = Keys::equal, .beta = {1.99, 1.99}}};
constexpr std::array kOperands{"state", "inverse", "residuals", "corrections", "scores", "output"};

/// The plain delta rule's output, with the operand of that name rounded to bfloat16, or all.
Mat output(const Tokens<double>& x, std::string_view rounded) {
  const auto round = [&](std::string_view name) {
    return Rounding<double>(name == rounded || rounded == "all" ? DType::bfloat16 : DType::float64);
  };
  Mat S = Mat::Zero(kSize, kSize);
  Mat O(kTokens, kSize);
  for (Index first = 0; first < kTokens; first += kSize) {
    const auto [Q, K, V, beta, g] = x.run(first, kSize);
    const Mat L = strict_lower<double>(beta.asDiagonal() * product(K, K.transpose()));
    const Mat T = inverse_of_identity_plus(L, round("inverse"), core::kFloat16);
    const Mat P = round("scores")(lower(product(Q, K.transpose())));
    const Mat copy = round("state")(S);
    const Mat R = V - product(K, copy);
    const Mat U = round("corrections")(product(T, round("residuals")(beta.asDiagonal() * R)));
    O.middleRows(first, kSize) = product(Q, copy) + product(P, U);
    S += product(K.transpose(), U);
  }
  return round("output")(O);
}

Mat matrix_of(const harness::Tensor& tensor) {
  Mat X(kTokens, tensor.size() / kTokens);
  for (Index i = 0; i < X.size(); ++i) X(i) = tensor[i];
  return X;
}

/// Checks the percentage in a column of the row whose first cell starts with `row`.
void check_cell(const std::vector<std::string>& page, const std::string& row, Index column,
                double measured) {
  const std::array<std::string, 3> start{"|", "The", row};
  auto word = std::ranges::search(page, start).end();
  for (Index bars = 0; bars <= column; ++word) {
    REQUIRE_MESSAGE(bool{word != page.end()}, "the table has no row for the ", row);
    if (*word == "|") ++bars;
  }
  // The page has two digits, and another machine draws slightly different inputs.
  CHECK_MESSAGE(std::abs(std::stod(*word) / (100 * measured) - 1) < 0.2,  //
                "column ", column, " of the ", row, " measures ", 100 * measured);
}

TEST_CASE("each rounding costs what the table says") {
  const std::vector<std::string> page = words_of("docs/numerics.md");
  for (Index column = 0; column < std::ssize(kRegimes); ++column) {
    const harness::Recipe recipe{.sizes = {.T = kTokens, .K = kSize, .V = kSize},
                                 .regime = kRegimes.at(column)};
    harness::Case c = without(harness::Pass::backward,
                              harness::generate(harness::operator_named("delta_rule"), recipe));
    const Tokens<double> x{matrix_of(c["q"]), matrix_of(c["k"]), matrix_of(c["v"]),
                           matrix_of(c["beta"]), Vector<double>::Zero(kTokens)};
    const Mat truth = output(x, "none");
    for (const char* operand : kOperands) {
      check_cell(page, operand, column, relative_error(output(x, operand), truth));
    }

    const Rounding<double> round(DType::bfloat16);
    const Mat sound = round(chunked_forward<double>(x, Mat::Zero(kSize, kSize), kSize, round).O);
    CHECK(agree(output(x, "all"), sound));
    check_cell(page, "whole", column, relative_error(sound, truth));

    run_reference(c, harness::sound_at(DType::bfloat16));
    check_cell(page, "tolerance", column, judge(c)["o"].tolerance);
  }
}

}  // namespace
}  // namespace chunkwise::reference::test::book
