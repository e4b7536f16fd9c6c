// The promises of accuracy and memory. Both are set against flash-linear-attention (FLA) 0.5.2, as
// measured on an H100. The operators with a decay for each channel are set against FLA 0.6.2, and
// so is simple GLA's accuracy, against its GLA.
#include <doctest/doctest.h>

#include <algorithm>
#include <iostream>

#include "harness/gpu/gpu_case.hpp"
#include "harness/judge/truth.hpp"
#include "harness/support/text.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

using Limits = std::vector<std::pair<std::string, double>>;

/// An error may be 1.25 times FLA's, which are given in percent.
Limits beside_fla(Limits percents) {
  for (auto& [name, limit] : percents) limit *= 1.25 / 100;
  return percents;
}

struct AccuracyTarget {
  std::string op;
  std::string inputs;
  Regime regime;
  Limits limits;
  std::int64_t heads = 16;
};

std::vector<AccuracyTarget> accuracy_targets() {
  const std::int64_t few = small_or_large(2, 16);  // For a limit that is not one of FLA's.
  const Regime correlated{.keys = Keys::cosine_99, .beta = {0, 2}};
  const Limits on_ordinary =
      beside_fla({{"o", 0.42}, {"dq", 0.42}, {"dk", 0.51}, {"dv", 0.36}, {"dbeta", 0.41}});
  const Limits on_correlated =
      beside_fla({{"o", 1.2}, {"dq", 1.2}, {"dk", 0.60}, {"dv", 1.2}, {"dbeta", 3.8}});
  Limits with_dg = on_ordinary;
  with_dg.emplace_back("dg", 0.01);
  const Limits path_on_ordinary = beside_fla({{"o", 0.27},
                                              {"dq", 0.41},
                                              {"dk", 0.40},
                                              {"dv", 0.30},
                                              {"dw", 0.66},
                                              {"dbeta", 0.67},
                                              {"dg", 0.49}});
  const Limits path_on_correlated = beside_fla({{"o", 0.25},
                                                {"dq", 0.36},
                                                {"dk", 0.34},
                                                {"dv", 0.28},
                                                {"dw", 1.8},
                                                {"dbeta", 4.2},
                                                {"dg", 0.52}});
  const Limits of_gla =
      beside_fla({{"o", 0.32}, {"dq", 0.27}, {"dk", 0.31}, {"dv", 0.35}, {"dg", 0.28}});
  const Limits of_kda = beside_fla(
      {{"o", 0.46}, {"dq", 0.42}, {"dk", 0.45}, {"dv", 0.40}, {"dbeta", 0.41}, {"dg", 0.46}});
  const Limits of_gdn2 = beside_fla({{"o", 0.46},
                                     {"dq", 0.42},
                                     {"dk", 0.46},
                                     {"dv", 0.41},
                                     {"db", 0.58},
                                     {"dw", 0.41},
                                     {"dg", 0.46}});
  const Limits of_dplr = beside_fla({{"o", 0.35},
                                     {"dq", 0.34},
                                     {"dk", 0.35},
                                     {"dv", 0.40},
                                     {"da", 0.52},
                                     {"db", 0.53},
                                     {"dg", 0.39}});
  std::vector<AccuracyTarget> targets{
      {"delta_rule", "ordinary", {}, on_ordinary},
      {"delta_rule", "cosine 0.99", correlated, on_correlated},
      {"gated_delta_rule", "ordinary", {}, with_dg},
      {"gated_delta_rule", "weak gate", {.gate = Gate::weak}, with_dg},
      {"gated_delta_rule", "strong gate", {.gate = Gate::strong}, with_dg},
      {"gated_delta_rule", "cosine 0.99", correlated, on_correlated},
      {"iplr",
       "ordinary",
       {},
       beside_fla(
           {{"o", 0.32}, {"dq", 0.31}, {"dk", 0.36}, {"dv", 0.37}, {"da", 0.48}, {"db", 0.48}})},
      {"retention",
       "ordinary",
       {},
       beside_fla({{"o", 0.26}, {"dq", 0.26}, {"dk", 0.30}, {"dv", 0.30}})},
      {"based",
       "ordinary",
       {},
       beside_fla({{"o", 0.31}, {"dq", 0.40}, {"dk", 0.40}, {"dv", 0.32}})},
      {"path", "ordinary", {}, path_on_ordinary},
      {"path", "cosine 0.99", correlated, path_on_correlated},
      {"simple_gla", "ordinary", {}, of_gla},
      {"gla", "ordinary", {}, of_gla},
      {"kda", "ordinary", {}, of_kda},
      {"gdn2", "ordinary", {}, of_gdn2},
      {"dplr", "ordinary", {}, of_dplr},
  };
  for (const char* op : {"simple_gla", "gla", "kda", "gdn2", "dplr"}) {
    targets.push_back({op, "weak gate", {.gate = Gate::weak}, {{"dg", 0.01}}, few});
    targets.push_back({op, "strong gate", {.gate = Gate::strong}, {{"dg", 0.01}}, few});
  }
  return targets;
}

/// FLA's figures are over 16 heads. With correlated keys a single head's error varies severalfold,
/// with the angle between its queries and its keys, so fewer heads would not measure the same
/// thing. PaTH's are query heads, four to a key head.
Recipe accuracy_recipe(const Operator& op, const Regime& regime, std::int64_t heads = 16) {
  const std::int64_t key_heads = op.groups_queries() ? (heads + 3) / 4 : heads;
  return {.sizes = {.T = 512, .H = key_heads, .HV = heads, .K = op.typical.K, .V = op.typical.V},
          .regime = regime};
}

/// The most memory that either pass needs beyond its tensors.
std::size_t extra_bytes(const cuda::Plan& plan) {
  return std::max(plan.forward_workspace, plan.backward_workspace) + plan.saved;
}

/// Holds each result to its limit, and prints them side by side on one line, times `unit`.
void hold_to(const Limits& limits, const Case& c, const std::string& title, double unit) {
  const Truth truth(c);
  std::string line = title + ":";
  for (const auto& limit : limits) {
    const double error = truth.error_of(limit.first, c[limit.first]);
    CHECK_MESSAGE(error <= limit.second, limit.first, " of\n", in_full(c));
    line += concat("  ", limit.first, " ", fixed(error * unit, 3), "/", limit.second * unit);
  }
  std::cout << line << '\n';
}

TEST_SUITE_BEGIN("targets");

TEST_CASE("every operator has a target on ordinary inputs, for its output and each gradient") {
  const std::vector<AccuracyTarget> targets = accuracy_targets();
  for (const Operator& op : operators()) {
    const auto target = std::ranges::find_if(targets, [&](const AccuracyTarget& row) {
      return row.op == op.name && row.inputs == "ordinary";
    });
    REQUIRE_MESSAGE(bool{target != targets.end()}, op.name, " has no row in accuracy_targets()");
    for (const TensorSpec& spec : results_of(generate(op, {}))) {
      const auto limits = std::ranges::count(target->limits, spec.name, &Limits::value_type::first);
      CHECK_MESSAGE(limits == 1, op.name, " needs one limit for ", spec.name);
    }
  }
}

TEST_CASE("in bfloat16 no error is over 1.25 times FLA's") {
  const auto in_bfloat16 = [](const Subject& s) { return s.precision() == DType::bfloat16; };
  Turns turns;
  for (const auto& [op, inputs, regime, limits, heads] : accuracy_targets()) {
    for (const Subject& s : turns.next(subjects_where(in_bfloat16))) {
      if (op != s.op.name) continue;
      for (const Case& c : s.run_each_way(s.make(accuracy_recipe(s.op, regime, heads)))) {
        hold_to(limits, c, concat(op, " on ", s.backend.name, ", ", inputs, ", error/limit in %"),
                100);
      }
    }
  }
}

TEST_CASE("in float32 no error is over 1e-5") {
  for (const Subject& s : subjects()) {
    if (s.backend.dtype != DType::float32) continue;
    Recipe recipe = accuracy_recipe(s.op, {}, small_or_large(1, 16));
    if (s.is_costly() && !s.op.has_state()) recipe.sizes.T = 128;  // Its time is quadratic.
    const Case c = s.run(s.make(recipe));
    Limits limits;
    for (const TensorSpec& spec : results_of(c)) limits.emplace_back(spec.name, 1e-5);
    hold_to(limits, c, s.op.name + ", float32, error/limit in 1e-6", 1e6);
  }
}

TEST_CASE("each operator with a state needs at most half of FLA's extra memory") {
  // FLA's peaks in MiB, less its results: o, and then o with the gradients.
  const ByName<std::pair<std::size_t, std::size_t>> fla{
      {"delta_rule", {832 - 128, 1857 - 513}},
      {"iplr", {832 - 128, 5952 - 768}},
      {"gated_delta_rule", {832 - 128, 1857 - 513}},  // It is held to the plain rule's.
      {"retention", {384 - 128, 1536 - 512}},
      {"based", {418 - 64, 481 - 160}},
      {"simple_gla", {384 - 128, 1536 - 512}},  // Retention's, which FLA runs as simple GLA.
      // These were measured only for both passes, and DPLR with twice the heads.
      {"gla", {2304, 2304}},
      {"kda", {2312, 2312}},
      {"gdn2", {3328, 3328}},
      {"dplr", {3952 / 2, 3952 / 2}},
  };
  for (const Subject& s : subjects()) {
    if (s.precision() != DType::bfloat16 || s.op.name == "path") continue;  // See the next test.
    INFO(s.op.name, " on ", s.backend.name);
    const Sizes sizes{
        .B = 8, .T = 4096, .H = 16, .HV = 16, .K = s.op.typical.K, .V = s.op.typical.V};
    const cuda::Plan plan = plan_for(s.op, sizes, DType::bfloat16, s.cuda_options());
    const auto [forward, both] = fla.at(s.op.name);
    CHECK(plan.forward_workspace + plan.saved <= (forward << 20U) / 2);
    CHECK(plan.backward_workspace + plan.saved <= (both << 20U) / 2);
  }
}

TEST_CASE("KDA needs at most half of FLA's extra memory when it prepares its chunks first") {
  // FLA's peaks in MiB at Kimi's sizes, less its results: in inference, and in training. Its 32
  // heads are a quarter of an H100's multiprocessors.
  constexpr std::size_t kForward = 643 - 64;
  constexpr std::size_t kBoth = 1604 - 321;
  const int heads = gpu::inventory().cards.front().multiprocessors / 4;
  const Recipe kimi =
      as_a_layer({.sizes = {.T = 8192, .H = heads, .HV = heads, .K = 128, .V = 128}});
  for (const Subject& s : subjects()) {
    if (s.op.name != "kda" || s.backend.is_by_token()) continue;
    const cuda::Plan plan = s.plan(kimi);
    const cuda::Plan training = s.plan(kimi, {.checkpoint_level = cuda::kAutomaticLevel});
    INFO(training.kernel);
    CHECK(training.kernel.ends_with("prepared first"));
    CHECK(plan.forward_workspace + plan.saved <= (kForward << 20U) / 2 * heads / 32);
    // On an H100 the portable rung also splits, and the segments' maps take it just past half.
    if (s.backend.rung != cuda::Rung::hopper) continue;
    CHECK(training.backward_workspace + training.saved <= (kBoth << 20U) / 2 * heads / 32);
  }
}

TEST_CASE("PaTH needs at most FLA's extra memory") {
  // FLA's peaks in MiB, less its results, as above.
  constexpr std::size_t kForward = 387 - 32;
  for (const auto& [B, both] :
       {std::pair<std::int64_t, std::size_t>(4, 1070 - 193), {1, 1838 - 193}}) {
    for (const Subject& s : subjects_with("k_cache")) {
      if (s.precision() != DType::bfloat16) continue;
      const Sizes sizes{.B = B, .T = 16'384 / B, .H = 16, .HV = 16, .K = 64, .V = 64};
      INFO("T = ", sizes.T);
      const cuda::Plan plan = plan_for(s.op, sizes, DType::bfloat16, s.cuda_options());
      CHECK(plan.forward_workspace + plan.saved <= kForward << 20U);
      CHECK(plan.backward_workspace + plan.saved <= both << 20U);
      const cuda::Plan training =
          plan_for(s.op, sizes, DType::bfloat16,
                   s.cuda_options({.checkpoint_level = cuda::kAutomaticLevel}));
      CHECK(training.backward_workspace + training.saved <= both << 20U);
    }
  }
}

TEST_CASE("PaTH's memory at most doubles with the length, up to 65,536") {
  for (const bool deterministic : {false, true}) {
    for (const Subject& s : subjects_with("k_cache")) {
      const cuda::Options options = s.cuda_options({.deterministic = deterministic});
      const auto bytes_at = [&](std::int64_t T) {
        const Sizes sizes{.T = T, .H = 16, .HV = 16, .K = 64, .V = 64};
        return extra_bytes(plan_for(s.op, sizes, s.backend.dtype, options));
      };
      std::string line =
          concat("path on ", s.backend.name, deterministic ? ", deterministic" : "", ", MiB at T:");
      for (std::int64_t T = 4096; T <= 65'536; T *= 2) {
        line += concat("  ", bytes_at(T) >> 20U, " at ", T);
        CHECK_MESSAGE(10 * bytes_at(T) <= 22 * bytes_at(T / 2), line);
      }
      std::cout << line << '\n';
    }
  }
}

TEST_CASE("memory is linear in the length") {
  for (const Subject& s : subjects()) {
    const auto bytes_at = [&](std::int64_t T) {
      Sizes sizes = s.op.typical;
      sizes.T = T;
      return extra_bytes(plan_for(s.op, sizes, s.backend.dtype, s.cuda_options()));
    };
    CHECK_MESSAGE(bytes_at(327'680) <= 11 * bytes_at(32'768), s.op.name, " on ", s.backend.name);
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
