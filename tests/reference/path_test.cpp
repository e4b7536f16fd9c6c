// PaTH: its two forms against a definition that shares no code with them, and against one another.

#include <doctest/doctest.h>
#include <rapidcheck.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <fstream>
#include <new>
#include <stdexcept>
#include <utility>

#include "harness/judge/judge.hpp"
#include "tests/reference/definition.hpp"
#include "tests/reference/problem.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::reference::test {
namespace {

using Complex = std::complex<double>;
using harness::Gate;

constexpr double kScale = 0.7;
constexpr std::array kForms{Options{.form = Form::recurrent}, Options{.chunk_size = 16}};

/// x = (I - beta w w') x, for the step in row `row` of w and beta.
void apply_step(const ComplexTensors& inputs, std::int64_t row, std::vector<Complex>& x) {
  const std::int64_t K = std::ssize(x);
  const Complex* const w = &inputs.at("w")[row * K];
  Complex along = 0;
  for (std::int64_t i = 0; i < K; ++i) along += w[i] * x[i];
  for (std::int64_t i = 0; i < K; ++i) x[i] -= inputs.at("beta")[row] * along * w[i];
}

/// One key head and its query heads. Here each query walks left; the reference moves the keys.
ComplexTensors define(const Case& c, const ComplexTensors& x) {
  const auto [B, T, H, HQ, K, V] = sizes_of(c);
  std::vector<Complex> o(T * HQ * V);
  for (std::int64_t row = 0; row < T * HQ; ++row) {
    std::vector<Complex> q(x.at("q").begin() + row * K, x.at("q").begin() + (row + 1) * K);
    Complex gates = 0;
    Complex sum = 0;
    for (std::int64_t s = row / HQ; s >= 0; --s) {
      Complex logit = gates;
      for (std::int64_t i = 0; i < K; ++i) logit += q[i] * x.at("k")[s * K + i];
      const Complex weight = std::exp(kScale * logit);
      for (std::int64_t i = 0; i < V; ++i) o[row * V + i] += weight * x.at("v")[s * V + i];
      sum += weight;
      apply_step(x, s, q);
      if (c.has("g")) gates += x.at("g")[s * HQ + row % HQ];
    }
    for (std::int64_t i = 0; i < V; ++i) o[row * V + i] /= sum;
  }

  std::vector<Complex> k_cache;
  std::vector<Complex> g_cache(T * HQ);
  for (std::int64_t s = 0; s < T; ++s) {
    std::vector<Complex> k(x.at("k").begin() + s * K, x.at("k").begin() + (s + 1) * K);
    for (std::int64_t t = s + 1; t < T; ++t) {
      apply_step(x, t, k);
      for (std::int64_t h = 0; c.has("g") && h < HQ; ++h) {
        g_cache[s * HQ + h] += x.at("g")[t * HQ + h];
      }
    }
    k_cache.insert(k_cache.end(), k.begin(), k.end());
  }
  return {{"o", o}, {"k_cache", k_cache}, {"g_cache", g_cache}};
}

constexpr const char* kMappedPages = "/proc/self/statm";

/// While it lives, the process can map only so many more bytes.
class MemoryLimit {
 public:
  explicit MemoryLimit(rlim_t bytes) {
    rlim_t pages = 0;
    REQUIRE(bool{std::ifstream(kMappedPages) >> pages});
    REQUIRE(getrlimit(RLIMIT_AS, &before_) == 0);
    const rlimit lowered{pages * sysconf(_SC_PAGESIZE) + bytes, before_.rlim_max};
    REQUIRE(setrlimit(RLIMIT_AS, &lowered) == 0);
  }

  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;
  ~MemoryLimit() { setrlimit(RLIMIT_AS, &before_); }

 private:
  rlimit before_{};
};

TEST_CASE("each form of PaTH computes the definition and its derivatives, for any w") {
  CHECK(rc::check([] {
    const Recipe recipe{.sizes = {.T = any_from(1, 8),
                                  .HV = any_from(1, 2),
                                  .K = any_from(1, 4),
                                  .V = any_from(1, 3)},
                        .extras = true,
                        .settings = {.scale = kScale},
                        .regime = {.gate = Gate::half_zero},
                        .seed = static_cast<std::uint64_t>(any_from(0, 1'000'000)),
                        .gated = any_from(0, 1) == 1};
    Case c = make("path", recipe);
    if (any_from(0, 1) == 1) draw_normal(recipe, c.tensors, "w", 0.4);
    c["beta"].set(any_from(0, recipe.sizes.T - 1), 1);  // With a unit w, this step has no inverse.
    const Case truth = defined(c, define);
    for (const Form form : {Form::recurrent, Form::chunked}) {
      const Case result = solved(c, {.form = form, .chunk_size = any_from(1, 9)});
      for (const auto& spec : results_of(c)) {
        RC_LOG() << spec.name << '\n';
        const Tensor& expected = truth[spec.name];
        RC_ASSERT(distance(result[spec.name], expected) < 1e-12 * (1 + harness::norm(expected)));
      }
    }
  }));
}

TEST_CASE("tiled PaTH equals recurrent at every tile size") {
  const Case c = make("path", {.sizes = {.T = 70, .HV = 2, .K = 12, .V = 20}, .extras = true});
  const Case recurrent = solved(c, {.form = Form::recurrent});
  for (std::int64_t C = 1; C <= 71; ++C) {
    CAPTURE(C);
    check_agreement(solved(c, {.chunk_size = C}), recurrent, 1e-13);
  }
}

TEST_CASE("a gate of minus infinity hides every earlier token") {
  Case c = make("path", {.sizes = {.T = 50, .K = 6, .V = 5}});
  Case apart = make("path", {.sizes = {.T = 50, .K = 6, .V = 5}, .offsets = {0, 21, 50}});
  c["g"].set(21, -HUGE_VAL);
  for (const Options& options : kForms) check_agreement(solved(c, options), solved(apart), 1e-13);
}

// Each token gives the one before it a weight near e^-20, so dg is some 1e-9 of the terms whose
// difference it is in the short form, a running sum of row sums less column sums.
TEST_CASE("PaTH's dg keeps the precision of float32 under a strong gate") {
  const Case c = make("path", {.sizes = {.T = 200, .K = 4, .V = 8},
                               .settings = {.scale = 2},
                               .regime = {.gate = Gate::strong}});
  const Case truth = solved(c);
  for (Options options : kForms) {
    options.arithmetic = DType::float32;
    CHECK(error_of(solved(c, options), truth, "dg") < 1e-5);
  }
}

TEST_CASE("16-bit operands cost PaTH a few unit roundoffs, and its keys keep 11 bits") {
  const Case c = make("path", {.sizes = {.T = 300, .K = 64, .V = 40}, .extras = true});
  const Case truth = solved(c);
  for (const auto& [dtype, roundoff] :
       {std::pair(DType::bfloat16, 0x1p-8), {DType::float16, 0x1p-11}}) {
    const Case rounded = solved(c, {.round_operands_to = dtype});
    check_agreement(rounded, truth, 3 * roundoff);
    for (const char* name : {"o", "dq", "dk", "dv", "dw", "dbeta", "dg"}) {
      CHECK_MESSAGE(error_of(rounded, truth, name) > roundoff / 4, name);
    }
  }

  Case exact_keys = c;
  exact_keys["k"] = c["k"].as(DType::bfloat16);
  const Case rounded = solved(exact_keys, {.round_operands_to = DType::bfloat16});
  CHECK(error_of(rounded, solved(exact_keys), "k_cache") < 3 * 0x1p-11);
}

TEST_CASE("both passes of PaTH fit in a quarter of one T x T matrix") {
  if (!std::ifstream(kMappedPages)) {
    tests::report_skipped("the limit on PaTH's memory, which needs Linux");
    return;
  }
  constexpr std::int64_t T = 4096;
  const Case c = make("path", {.sizes = {.T = T, .K = 8, .V = 8}});
  const MemoryLimit limit(T * T * sizeof(double) / 4);
  CHECK_NOTHROW(solved(c, {.form = Form::recurrent, .threads = 1}));
  CHECK_NOTHROW(solved(c, {.form = Form::chunked, .threads = 1}));
  CHECK_THROWS_AS(solved(c, {.chunk_size = T, .threads = 1}), std::bad_alloc);  // The limit works.
}

TEST_CASE("a case of PaTH may have g and leave dg out") {
  Case c = solved(make("path", {.sizes = {.T = 20, .K = 4, .V = 4}}));
  c.tensors.erase("dg");
  CHECK(harness::judge(c).verdict() == harness::Verdict::pass);
}

TEST_CASE("PaTH has no parallel form") {
  CHECK_THROWS_WITH_AS(solved(make("path", {}), {.form = Form::parallel}),
                       "form: expected recurrent or chunked for PaTH, got parallel",
                       std::invalid_argument);
}

}  // namespace
}  // namespace chunkwise::reference::test
