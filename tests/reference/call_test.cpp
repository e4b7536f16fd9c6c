// What a reference call promises beyond its values: its options, and what it writes.

#include <doctest/doctest.h>

#include <array>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>

#include "chunkwise/delta_rule.hpp"
#include "chunkwise/reference.hpp"
#include "chunkwise/tensor.hpp"
#include "harness/support/tensor.hpp"
#include "reference/threads.hpp"
#include "tests/reference/problem.hpp"

namespace chunkwise::reference::test {
namespace {

constexpr std::array kResults{"o", "ht", "dq", "dk", "dv", "dbeta", "dg", "dh0"};

Problem grouped_problem() { return {{.B = 2, .T = 150, .H = 2, .HV = 6, .K = 24, .V = 40}, 1}; }

/// Every result is this far from float64's, in relative terms, and no nearer.
void check_errors_between(double least, double most, const Options& options) {
  Problem p = grouped_problem();
  p.normalize = true;
  const Problem truth = p.solved();
  const Problem result = p.solved(options);
  for (const std::string name : kResults) {
    const double error = distance(result[name], truth[name]) / harness::norm(truth[name]);
    CAPTURE(name);
    CHECK(error > least);
    CHECK(error < most);
  }
}

TEST_CASE("the number of threads changes no bit") {
  for (const Form form : {Form::recurrent, Form::chunked}) {
    const Problem alone = grouped_problem().solved({.form = form, .threads = 1});
    for (const int threads : {0, 3, 100}) {
      CHECK(bool{grouped_problem().solved({.form = form, .threads = threads}).tensors ==
                 alone.tensors});
    }
  }
}

TEST_CASE("states and their gradients are handed from one run of tokens to the next") {
  const Problem p = grouped_problem();
  const Problem one_run = p.solved({.chunk_size = p.sizes.T});
  for (const Options& options :
       {Options{.form = Form::recurrent}, Options{.chunk_size = 7}, Options{.chunk_size = 100}}) {
    const Problem result = p.solved(options);
    for (const char* name : kResults) {
      CHECK(distance(result[name], one_run[name]) < 1e-13 * harness::norm(one_run[name]));
    }
  }
}

TEST_CASE("chunked equals recurrent at every chunk size") {
  const Problem p({.T = 70, .HV = 2, .K = 12, .V = 20}, 2);
  const Problem recurrent = p.solved({.form = Form::recurrent});
  for (std::int64_t C = 1; C <= p.sizes.T + 1; ++C) {
    const Problem chunked = p.solved({.chunk_size = C});
    for (const std::string name : kResults) {
      const double error = distance(chunked[name], recurrent[name]);
      CHECK_MESSAGE(error < 1e-13 * harness::norm(recurrent[name]), name, " in chunks of ", C);
    }
  }
}

TEST_CASE("an exception on any thread reaches the caller") {
  const auto task = [](std::int64_t n, std::int64_t h) {
    if (n == 5 && h == 1) throw std::runtime_error("no memory");
  };
  CHECK_THROWS_WITH(for_each_head(8, 2, 4, task), "no memory");
}

TEST_CASE("a chunk may be longer than any sequence") {
  const Problem p = grouped_problem();
  CHECK(bool{p.solved({.chunk_size = std::numeric_limits<std::int64_t>::max()}).tensors ==
             p.solved({.chunk_size = p.sizes.T}).tensors});
}

TEST_CASE("each precision costs a few of its unit roundoffs") {
  constexpr double kFloat32 = 0x1p-24;
  constexpr double kFloat16 = 0x1p-11;
  constexpr double kBfloat16 = 0x1p-8;
  check_errors_between(kFloat32 / 4, 16 * kFloat32,
                       {.form = Form::recurrent, .arithmetic = DType::float32});
  check_errors_between(kFloat32 / 4, 16 * kFloat32, {.arithmetic = DType::float32});
  check_errors_between(kFloat32 / 4, 3 * kFloat32, {.round_operands_to = DType::float32});
  check_errors_between(kFloat16 / 4, 3 * kFloat16, {.round_operands_to = DType::float16});
  check_errors_between(kBfloat16 / 4, 3 * kBfloat16, {.round_operands_to = DType::bfloat16});
}

TEST_CASE("the recurrent form rounds no operand") {
  const Problem p = grouped_problem();
  CHECK(bool{p.solved({.form = Form::recurrent, .round_operands_to = DType::bfloat16}).tensors ==
             p.solved({.form = Form::recurrent}).tensors});
}

TEST_CASE("with bfloat16 operands, dg is within 1% under weak and strong gates alike (D14)") {
  for (const double gate : {0.0, -1.0, -5.0, -10.0}) {
    Problem p = grouped_problem();
    for (std::int64_t i = 0; i < p["g"].size(); ++i) p["g"].set(i, gate + p["g"][i] / 10);
    const Tensor truth = p.solved({.form = Form::recurrent})["dg"];
    const Problem rounded =
        p.solved({.arithmetic = DType::float32, .round_operands_to = DType::bfloat16});
    CAPTURE(gate);
    CHECK(distance(rounded["dg"], truth) < 0.01 * harness::norm(truth));
  }
}

TEST_CASE("the final state may overwrite the initial one") {
  Problem p = grouped_problem();
  const Problem apart = p.solved();
  DeltaRuleArgs args = p.args();
  args.ht = p["h0"].view();
  forward(args);
  CHECK(bool{p["h0"] == apart["ht"]});
  CHECK(bool{p["o"] == apart["o"]});
}

TEST_CASE("a bad option or argument is refused before anything is written") {
  Problem p({.T = 9, .K = 3, .V = 2}, 1);
  const Problem before = p;
  const auto check_refused = [&](const DeltaRuleArgs& args, const Options& options,
                                 const char* why) {
    CHECK_THROWS_WITH_AS(forward(args, options), why, std::invalid_argument);
    CHECK_THROWS_WITH_AS(backward(args, options), why, std::invalid_argument);
    CHECK(bool{p.tensors == before.tensors});
  };
  check_refused(p.args(), {.chunk_size = 0}, "chunk_size: expected 1 or more, got 0");
  check_refused(p.args(), {.form = Form::parallel},
                "form: expected recurrent or chunked for the delta rule, got parallel");
  check_refused(p.args(), {.threads = -1}, "threads: expected 0 or more, got -1");
  check_refused(p.args(), {.arithmetic = DType::float16},
                "arithmetic: expected type float64 or float32, got float16");
  check_refused(
      p.args(), {.round_operands_to = DType::int32},
      "round_operands_to: expected type float64, float32, bfloat16 or float16, got int32");

  DeltaRuleArgs args = p.args();
  args.h0.shape[0] = 2;
  check_refused(args, {}, "h0: expected shape [N, HV, K, V] = [1, 1, 3, 2], got [2, 1, 3, 2]");

  const std::array<std::int32_t, 3> offsets{0, 4, 10};
  args.cu_seqlens = dense_view(offsets.data(), DType::int32, {3});
  check_refused(args, {}, "cu_seqlens[2]: expected an offset from 4 to T = 9, got 10");
}

}  // namespace
}  // namespace chunkwise::reference::test
