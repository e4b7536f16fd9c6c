// PaTH on inputs whose tokens differ greatly in size, against float64 with fixed bounds.
#include <doctest/doctest.h>

#include <cmath>
#include <optional>

#include "harness/support/text.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

constexpr double kBound = 0.02;

/// PaTH on the tensor cores, in one type.
std::vector<Subject> chunked_in(DType dtype) {
  std::vector<Subject> found;
  for (const Subject& s : subjects_in_every_type()) {
    if (s.op.name == "path" && s.backend.dtype == dtype && !s.backend.is_by_token())
      found.push_back(s);
  }
  return found;
}

void scale_token(Tensor& tensor, std::int64_t token, double factor) {
  const std::int64_t size = tensor.size() / tensor.shape()[1];
  for (std::int64_t i = token * size; i < (token + 1) * size; ++i)
    tensor.set(i, factor * tensor[i]);
}

/// Holds these results to the bound in tokens [begin, end).
void check_tokens(const Case& c, const Truth& truth, const std::vector<std::string>& names,
                  std::int64_t begin, std::int64_t end, const std::string& what) {
  for (const std::string& name : names) {
    CHECK_MESSAGE(error_in_tokens(c, truth, name, begin, end) <= kBound, name, " in tokens ", begin,
                  " to ", end, " with ", what, " in\n", in_full(c));
  }
}

std::vector<std::string> every_result(const Case& c) {
  std::vector<std::string> names;
  for (const TensorSpec& spec : results_of(c)) names.push_back(spec.name);
  return names;
}

/// Several tiles, and on a GPU several blocks. The steps reflect, so far keys still count.
Recipe several_tiles(std::int64_t size = 64, bool gated = false) {
  return {
      .sizes = {.T = small_or_large(150, 700), .HV = small_or_large(1, 2), .K = size, .V = size},
      .regime = {.beta = {1.8, 2}, .gate = Gate::faint},
      .gated = gated};
}

/// Calls f(subject, recipe, factor) for each factor by which a token of that type can stand out.
template <class Function>
void for_each_outlier_size(const Function& f) {
  for (const Subject& s : chunked_in(DType::bfloat16)) {
    f(s, several_tiles(), 1e8);
    if (platform().is_slow) continue;
    f(s, several_tiles(), 1e4);
    f(s, several_tiles(128, /*gated=*/true), 1e6);
  }
  for (const Subject& s : chunked_in(DType::float16)) {
    if (!platform().is_slow || s.backend.rung == cuda::Rung::hopper) f(s, several_tiles(), 2e3);
  }
}

TEST_SUITE_BEGIN("path_range");

TEST_CASE("a large token that the loss does not see changes nothing before it") {
  for_each_outlier_size([](const Subject& s, const Recipe& recipe, double factor) {
    const std::int64_t last = recipe.sizes.T - 1;
    Case ordinary = s.make(recipe);
    scale_token(ordinary["do"], last, 0);
    const Truth truth(ordinary);
    const Tensor o(slice(s.run(ordinary)["o"].view(), 1, 0, last));
    for (const char* name : {"q", "k", "v"}) {
      Case c = ordinary;
      scale_token(c[name], last, factor);
      c = s.run(c);
      check_tokens(c, truth, every_result(c), 0, last, concat(factor, " times ", name));
      CHECK((Tensor(slice(c["o"].view(), 1, 0, last)) == o));
    }
  });
}

// That token attends only to itself, so its do is in no gradient but its own dv.
TEST_CASE("a large gradient of the first token leaves the others alone") {
  for_each_outlier_size([](const Subject& s, const Recipe& recipe, double factor) {
    Case c = s.make(recipe);
    scale_token(c["do"], 0, factor);
    const Truth truth(c);
    c = s.run(c);
    check_tokens(c, truth, {"dq", "dk", "dw", "dbeta"}, 0, recipe.sizes.T, "a large do");
    check_tokens(c, truth, {"dv"}, 1, recipe.sizes.T, "a large do");
  });
}

TEST_CASE("a large token in the middle spoils neither the earlier tokens nor the later ones") {
  for_each_outlier_size([](const Subject& s, const Recipe& recipe, double factor) {
    const std::int64_t T = recipe.sizes.T;
    const std::int64_t token = T - 60;
    for (const char* name : {"q", "k", "v", "do"}) {
      Case inputs = s.make(recipe);
      scale_token(inputs[name], token, factor);
      if (name == std::string("k")) {  // Or many a query would be close to a tie with it.
        for (std::int64_t t = token + 4; t < T; ++t) scale_token(inputs["do"], t, 0);
      }
      const Truth truth(inputs);
      for (const bool deterministic : {false, true}) {
        if (deterministic && platform().is_slow && name != std::string("do")) continue;
        const Case c = s.run(inputs, {.deterministic = deterministic});
        const std::string what = concat(factor, " times ", name);
        check_tokens(c, truth, every_result(c), 0, token, what);
        if (name != std::string("k")) check_tokens(c, truth, every_result(c), token + 1, T, what);
      }
    }
  });
}

// There dg is a small difference of terms of that value's size. The last tokens have the least
// weight, and so the smallest dg.
TEST_CASE("dg is right after a large value") {
  for (const Subject& s : chunked_in(DType::bfloat16)) {
    Recipe recipe = several_tiles(16, /*gated=*/true);
    recipe.sizes.T = 700;
    recipe.sizes.HV = 2;
    for (const std::int64_t token : {0, 600}) {
      Case c = s.make(recipe);
      scale_token(c["v"], token, 1e6);
      const Truth truth(c);
      c = s.run(c, {.deterministic = token > 0});
      for (const std::int64_t begin : {601, 680}) {
        CHECK_MESSAGE(error_in_tokens(c, truth, "dg", begin, begin + 20) <= kBound / 4,
                      "from token ", begin, " with a large value at ", token, " on ",
                      s.backend.name);
      }
    }
  }
}

TEST_CASE("a large key that a gate has cut off stays hidden") {
  for_each_outlier_size([](const Subject& s, Recipe recipe, double factor) {
    recipe.gated = true;
    for (const double cut : {-HUGE_VAL, -100 * factor}) {
      Case c = s.make(recipe);
      const auto [B, T, H, HQ, K, V] = sizes_of(c);
      constexpr std::int64_t kKey = 70;
      scale_token(c["k"], kKey, factor);
      scale_token(c["do"], kKey, 0);
      for (std::int64_t head = 0; head < HQ; ++head) c["g"].set((kKey + 1) * HQ + head, cut);
      const Truth truth(c);
      c = s.run(c);
      check_tokens(c, truth, every_result(c), 0, kKey, "a hidden key");
      check_tokens(c, truth, every_result(c), kKey + 1, T, "a hidden key");
    }
  });
}

TEST_CASE("a large gradient that a gate has cut off leaves the dg before it alone") {
  for (const Subject& s : chunked_in(DType::bfloat16)) {
    Case c = s.make(several_tiles(64, /*gated=*/true));
    const std::int64_t heads = c["g"].shape().back();
    constexpr std::int64_t kCut = 70;
    for (std::int64_t head = 0; head < heads; ++head) c["g"].set(kCut * heads + head, -HUGE_VAL);
    scale_token(c["do"], kCut + 30, 1e8);
    const Truth truth(c);
    c = s.run(c);
    check_tokens(c, truth, every_result(c), 0, kCut, "a large do after a cut");
  }
}

TEST_CASE("a few outliers of 20 cost the rest nothing") {
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    for (const Subject& s : chunked_in(dtype)) {
      Case c = s.make(several_tiles());
      const std::int64_t T = sizes_of(c).T;
      for (const char* name : {"q", "k", "v"}) scale_token(c[name], T - 10, 20);
      scale_token(c["do"], T - 5, 20);
      const Truth truth(c);
      c = s.run(c);
      check_tokens(c, truth, every_result(c), 0, T - 10, "outliers");
    }
  }
}

// Every query gives key 0 about half its attention, and pushes it the same way.
TEST_CASE("the gradient of an attention sink does not overflow") {
  const std::int64_t T = small_or_large(300, 8192);
  const std::int64_t heads = small_or_large(4, 16);
  constexpr std::int64_t kSize = 16;
  constexpr double kAlong = 6;
  std::optional<Truth> truth;  // It is slow, and the same for every rung.
  for (const Subject& s : chunked_in(DType::bfloat16)) {
    Case c = s.make({.sizes = {.T = T, .HV = heads, .K = kSize, .V = 64},
                     .regime = {.beta = {0, 0}},
                     .gated = false});
    for (std::int64_t row = 0; row < heads * T; ++row) c["q"].set(row * kSize, kAlong);
    for (std::int64_t t = 0; t < T; ++t) c["k"].set(t * kSize, 0);
    scale_token(c["k"], 0, 0);
    c["k"].set(0, std::log(T) * std::sqrt(kSize) / kAlong);
    for (std::int64_t i = 0; i < c["v"].size(); ++i) c["v"].set(i, i < 64 ? 0 : c["v"][i] + 1);
    for (std::int64_t i = 0; i < c["do"].size(); ++i) c["do"].set(i, 0x1p-10);
    if (!truth) truth.emplace(c);
    c = s.run(c);
    check_tokens(c, *truth, {"dk", "dv"}, 0, 1, "a sink");
    check_tokens(c, *truth, {"o", "dq", "dk", "dv"}, 1, T, "a sink");
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
