// The checker must be able to fail: here it is fed NaN, infinity, zeros and tiny truths.
#include "harness/judge/judge.hpp"

#include <doctest/doctest.h>

#include <cmath>
#include <stdexcept>
#include <utility>

#include "harness/diagnosis/warnings.hpp"
#include "tests/harness/sound.hpp"

namespace chunkwise::tests {
namespace {

Recipe small(DType dtype = DType::bfloat16) {
  return {.sizes = {.T = 100, .HV = 2, .K = 32, .V = 16}, .states = true, .dtype = dtype};
}

Case unsolved(const Recipe& recipe) { return generate(operator_named("gated_delta_rule"), recipe); }

/// The case with the true results, rounded once.
Case solved(Case c) {
  run_reference(c);
  return c;
}

TEST_SUITE_BEGIN("judge");

TEST_CASE("true results pass in every type, and results that are 5% off do not") {
  for (const DType dtype : {DType::float64, DType::float32, DType::bfloat16, DType::float16}) {
    const Case right = solved(unsolved(small(dtype)));
    INFO(describe(right));
    CHECK(judge(right).verdict() == Verdict::pass);
    for (const TensorSpec& spec : results_of(right)) {
      Case c = right;
      multiply(c[spec.name], 1.05);
      const Finding worst = judge(c).worst();
      CHECK(worst.name == spec.name);
      CHECK(worst.verdict == Verdict::wrong);
    }
  }
}

TEST_CASE("on an ordinary case of any operator, a result that is 3% off is wrong") {
  for (const Operator& op : operators()) {
    const Case right =
        sound_case(op, {.sizes = {.T = 300, .H = 2, .HV = 4, .K = 16, .V = 32}, .states = true});
    for (const double factor : {0.97, 1.03}) {
      Case c = right;
      for (const TensorSpec& spec : results_of(c)) multiply(c[spec.name], factor);
      const Report report = judge(c);
      for (const Finding& finding : report.findings) {
        CHECK_MESSAGE(finding.verdict == Verdict::wrong, finding.name, " of ", op.name);
      }
    }
  }
}

TEST_CASE("one bad token in thousands is wrong, though the whole is within its tolerance") {
  for (const Operator& op : operators()) {
    const std::int64_t T = op.has_state() ? 4000 : 2000;
    Case c = sound_case(op, {.sizes = {.T = T, .K = 16, .V = 16}});
    for (const char* name : {"o", "dq", "dk", "dv"}) multiply_row(c, name, 0, T - 700, 0, 0.7);
    const Report report = judge(c);
    for (const char* name : {"o", "dq", "dk", "dv"}) {
      const Finding& finding = report[name];
      INFO(finding.name, " of ", op.name, "\n", describe(report));
      CHECK(finding.error <= finding.tolerance);
      CHECK(finding.verdict == Verdict::wrong);
      CHECK(finding.first_wrong.value_or(Element{}).row == T - 700);
    }
  }
}

TEST_CASE("a token that is skipped is wrong, though its row is far shorter than its neighbours") {
  Case c = generate(operator_named("delta_rule"), {.sizes = {.T = 100, .K = 16, .V = 16}});
  c["beta"].set(50, 0.01);
  c = soundly(c);
  multiply_row(c, "dv", 0, 50, 0, 0.5);
  CHECK(judge(c)["dv"].verdict == Verdict::pass);
  multiply_row(c, "dv", 0, 50, 0, 0);
  CHECK(judge(c)["dv"].verdict == Verdict::wrong);
}

TEST_CASE("a head whose values are tiny is judged by its own size") {
  Case c = unsolved({.sizes = {.T = 100, .H = 2, .HV = 2, .K = 16, .V = 16}});
  for (int t = 0; t < 100; ++t) multiply_row(c, "v", 0, t, 1, 0x1p-30);
  c = soundly(c);
  CHECK(judge(c).verdict() == Verdict::pass);
  for (int t = 0; t < 100; ++t) multiply_row(c, "o", 0, t, 1, 0.9);
  CHECK(judge(c)["o"].verdict == Verdict::wrong);
}

TEST_CASE("zeros are wrong even for a truth that the type can barely hold") {
  Case c = without(Pass::backward, unsolved(small(DType::float16)));
  c.settings.scale = 1e-7;
  c = solved(c);
  CHECK(judge(c)["o"].verdict == Verdict::pass);
  multiply(c["o"], 0);
  CHECK(judge(c)["o"].verdict == Verdict::wrong);
}

TEST_CASE("one NaN or infinity makes a result wrong") {
  for (const double poison : {std::nan(""), HUGE_VAL, -HUGE_VAL}) {
    Case c = solved(unsolved(small()));
    c["dk"].set(37, poison);
    CHECK(judge(c)["dk"].verdict == Verdict::wrong);
  }
}

TEST_CASE("zeros are wrong however small the truth is") {
  for (const double scale : {1.0, 0x1p-20, 0x1p-80}) {
    Recipe recipe = small();
    recipe.regime.incoming_scale = scale;
    Case c = solved(unsolved(recipe));
    CHECK(judge(c).verdict() == Verdict::pass);
    multiply(c["dv"], 0);
    CHECK(judge(c)["dv"].verdict == Verdict::wrong);
  }
}

TEST_CASE("a truth of zero is judged against the terms that cancel, at any scale") {
  for (const double scale : {0x1p-20, 0x1p10}) {
    Recipe recipe = small();
    recipe.sizes.T = 1;
    recipe.states = false;
    recipe.regime.incoming_scale = scale;
    Case c = solved(unsolved(recipe));
    c["dg"].set(0, 1e-6 * scale);
    CHECK(judge(c)["dg"].verdict == Verdict::pass);
    c["dg"].set(0, 0.1 * scale);
    CHECK(judge(c)["dg"].verdict == Verdict::wrong);
  }
}

TEST_CASE("the tolerance follows the conditioning of the case") {
  Recipe hard = small();
  hard.regime = {.keys = Keys::cosine_99, .beta = {1.9, 2}, .gate = Gate::zero};
  const double on_random_keys = judge(solved(unsolved(small())))["o"].tolerance;
  CHECK(on_random_keys < 0.02);
  CHECK(judge(solved(unsolved(hard)))["o"].tolerance > 2 * on_random_keys);
}

// The errors in dg are shared along a chunk, and with equal keys every token rounds alike. So these
// errors vary severalfold with where the chunks are cut.
TEST_CASE("a sound kernel with another chunk size is never called wrong") {
  for (const Keys keys : {Keys::random, Keys::cosine_90, Keys::cosine_99, Keys::equal}) {
    Recipe recipe = small();
    recipe.sizes.HV = 1;
    recipe.regime = {.keys = keys, .beta = {1, 2}, .gate = Gate::weak};
    for (recipe.seed = 0; recipe.seed < 20; ++recipe.seed) {
      Case c = unsolved(recipe);
      run_reference(
          c,
          {.chunk_size = 40, .arithmetic = DType::float32, .round_operands_to = DType::bfloat16});
      const Report report = judge(c);
      CHECK_MESSAGE(report.verdict() != Verdict::wrong, c.origin, "\n", describe(report));
    }
  }
}

TEST_CASE("a result in float64 is held to float64, whatever the inputs' type") {
  Case c = unsolved(small());
  c["o"] = c["o"].as(DType::float64);
  c = solved(c);
  CHECK(judge(c).verdict() == Verdict::pass);
  multiply(c["o"], 1 + 1e-8);
  CHECK(judge(c)["o"].verdict == Verdict::wrong);
}

TEST_CASE("where a sound computation overflows, a poor but finite result is ill-conditioned") {
  // The state is past float16's range, and the small scale brings the output back inside it.
  Recipe recipe = small(DType::float16);
  recipe.settings.scale = 1e-4;
  Case c = without(Pass::backward, unsolved(recipe));
  multiply(c["h0"], 1e6);
  const Case right = solved(c);
  CHECK(judge(right)["o"].verdict == Verdict::pass);

  const auto verdict_times = [&](double factor) {
    Case other = right;
    multiply(other["o"], factor);
    return judge(other)["o"].verdict;
  };
  CHECK(verdict_times(1.1) == Verdict::ill_conditioned);
  CHECK(verdict_times(HUGE_VAL) == Verdict::wrong);
  CHECK(verdict_times(std::nan("")) == Verdict::wrong);
  CHECK(verdict_times(0) == Verdict::wrong);
}

TEST_CASE("inputs outside the promised ranges draw a warning that names them") {
  const Case ordinary = unsolved(small());
  CHECK(warnings_about(ordinary).empty());
  for (const auto& [name, start] : {std::pair("beta", "beta"), {"g", "g is"}, {"k", "some keys"}}) {
    Case c = ordinary;
    c[name].set(0, 3);
    const std::vector<std::string> warnings = warnings_about(c);
    REQUIRE(warnings.size() == 1);
    CHECK(warnings.front().starts_with(start));
  }
}

TEST_CASE("so do a positive log_decay and a Based state with a negative count") {
  Recipe recipe = small();
  recipe.regime.gate = Gate::weak;
  const auto check = [&](const char* op, const char* name, std::int64_t element, double value) {
    Case c = generate(operator_named(op), recipe);
    CHECK(warnings_about(c).empty());
    c[name].set(element, value);
    const std::vector<std::string> warnings = warnings_about(c);
    REQUIRE(warnings.size() == 1);
    CHECK(warnings.front().starts_with(name));
  };
  check("retention", "log_decay", 0, 0.97);
  check("based", "h0", recipe.sizes.V, -1);
  recipe.settings.state_v_first = true;
  check("based", "h0", recipe.sizes.V * based_features(recipe.sizes.K), -1);
}

TEST_CASE("so does an IPLR step that expands the state") {
  const auto warnings_for = [](const Interval& u) {
    Recipe recipe = small();
    recipe.regime = {.beta = u, .skewed = true};
    const Case c = generate(operator_named("iplr"), recipe);
    return warnings_about(c);
  };
  CHECK(warnings_for({0, 2}).empty());
  for (const Interval& u : {Interval{-0.1, 1}, Interval{1, 2.5}}) {
    REQUIRE(warnings_for(u).size() == 1);
    CHECK(warnings_for(u).front().starts_with("a'b leaves [-2, 0]"));
  }
}

// Otherwise a kernel that ignored one of them, or got its share wrong, would pass.
TEST_CASE("each incoming gradient of a drawn Based case matters to dk") {
  for (const bool use_norm : {true, false}) {
    const Case c = generate(operator_named("based"), {.sizes = {.T = 300, .K = 16, .V = 64},
                                                      .states = true,
                                                      .extras = true,
                                                      .settings = {.use_norm = use_norm}});
    for (const char* incoming : {"do", "dz", "dht"}) {
      Case faulty = c;
      multiply(faulty[incoming], 0.8);
      faulty = solved(faulty);
      faulty[incoming] = c[incoming];
      CHECK_MESSAGE(judge(faulty)["dk"].verdict == Verdict::wrong, incoming, " of ", describe(c));
    }
  }
}

TEST_CASE("a case with no result is refused") {
  const Case c = without(Pass::forward, without(Pass::backward, unsolved(small())));
  CHECK_THROWS_WITH_AS(judge(c), "there is no result to judge", std::invalid_argument);
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
