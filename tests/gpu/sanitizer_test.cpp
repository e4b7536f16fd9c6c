// A few small calls that between them launch every kernel, to run under compute-sanitizer. Each
// tensor is an allocation of its own, so that the tool sees its true bounds.
#include <doctest/doctest.h>

#include <algorithm>
#include <iterator>

#include "tests/support/decoder.hpp"
#include "tests/support/pools.hpp"
#include "tests/support/subject.hpp"
#include "tests/support/wy_call.hpp"

namespace chunkwise::tests {
namespace {

/// Enough chunks for a pipeline to use a stage twice, the last of them ragged.
Recipe small(const Subject& s, std::int64_t K, std::int64_t V) {
  const std::int64_t T = s.backend.is_by_token() ? 20 : 270;
  return {.sizes = {.T = T, .K = K, .V = V}, .states = true};
}

/// The plain delta rule has the kernels of the gated one, so it runs only a few of the calls.
std::vector<Subject> without_delta_rule(const std::vector<Subject>& all) {
  std::vector<Subject> rest;
  std::ranges::copy_if(all, std::back_inserter(rest),
                       [](const Subject& s) { return s.op.name != "delta_rule"; });
  return rest;
}

TEST_SUITE_BEGIN("sanitizer");

TEST_CASE("each tuned head size") {
  for (const std::int64_t size : {64, 128, 256}) {
    for (const Subject& s : size == 64 ? subjects() : without_delta_rule(subjects())) {
      if (size > s.op.kernels.max_V) continue;
      const int level = size == 128 ? cuda::kAutomaticLevel : 1;
      CHECK(
          s.gets_right(small(s, size, size), {.layout = Layout::bare, .checkpoint_level = level}));
    }
  }
}

TEST_CASE("the largest head sizes") {
  for (const Subject& s : without_delta_rule(subjects())) {
    if (s.op.kernels.max_V <= 256) continue;  // Those are tuned sizes.
    Recipe recipe = small(s, s.op.kernels.max_K, s.op.kernels.max_V);
    recipe.sizes.T = s.backend.is_by_token() ? 3 : 70;
    CHECK(s.gets_right(recipe, {.layout = Layout::bare}));
  }
}

TEST_CASE("odd head sizes") {
  for (const Subject& s : without_delta_rule(subjects())) {
    for (Recipe recipe : {small(s, 60, 100), small(s, 20, 7)}) {
      recipe.sizes.T = std::min<std::int64_t>(recipe.sizes.T, 70);
      CHECK(s.gets_right(recipe, {.layout = Layout::bare}));
    }
  }
}

TEST_CASE("packing, grouped heads, raw inputs, saved states and extra results, in each type") {
  for (const Subject& s : without_delta_rule(subjects_in_every_type())) {
    const std::int64_t end = s.backend.is_by_token() ? 23 : 75;
    Recipe recipe = packed(small(s, 128, 128), {0, 0, 5, end}, end + 5);
    recipe.sizes.HV = 2;
    recipe.extras = true;
    recipe.settings = {.use_qk_l2norm = true, .state_v_first = true, .use_gate_in_kernel = true};
    CHECK(s.gets_right(recipe, {.layout = Layout::bare, .checkpoint_level = 0}));
  }
}

TEST_CASE("a split sequence") {
  constexpr std::int64_t kTokens = 3100;  // About the least that every operator splits.
  const std::vector packed_recipes{packed(one_head(0), {0, 9, kTokens})};
  // The delta rule has a kernel that summarizes for each size of key.
  const std::vector<Recipe> dense_recipes{{.sizes = {.T = kTokens, .K = 64, .V = 64}},
                                          {.sizes = {.T = kTokens, .K = 256, .V = 64}}};
  for (const Subject& s : stateful_subjects()) {
    if (s.backend.is_by_token()) continue;
    for (const Recipe& recipe : s.op.name == "delta_rule" ? dense_recipes : packed_recipes) {
      const Case c = s.run(s.make(recipe), {.layout = Layout::bare});
      CHECK_MESSAGE(c.origin.find("split") != std::string::npos, in_full(c));
      CHECK(is_right(c, s.precision()));
    }
  }
}

TEST_CASE("several of PaTH's blocks, with atomics and without") {
  for (const Subject& s : subjects_with(Meaning::direction)) {
    for (const std::int64_t size : {64, 128}) {
      for (const bool deterministic : {false, true}) {
        Recipe recipe = small(s, size, size);
        recipe.extras = true;
        recipe.gated = deterministic == (size == 64);
        // The work is quadratic, so only one call has a third block.
        if (!s.backend.is_by_token()) recipe.sizes.T = size == 64 && deterministic ? 1030 : 520;
        CHECK(s.gets_right(recipe, {.layout = Layout::bare, .deterministic = deterministic}));
      }
    }
  }
}

TEST_CASE("a decode step") {
  for (const Subject& s : without_delta_rule(stateful_subjects())) {
    if (!s.backend.is_by_token()) continue;
    for (const std::int64_t size : {60, 128, 256, 512}) {
      Recipe recipe = packed(small(s, size, size == 128 ? 128 : 60), {0, 0, 2, 3});
      recipe.settings.state_v_first = size == 60;
      CHECK(s.gets_right(recipe, {.layout = Layout::bare}));
    }
  }
}

// Each uses both ends of its pool, unless it has negative indices.
TEST_CASE("a pool: a step and drafts, or prefixes and a mixed batch") {
  for (const Subject& s : without_delta_rule(pooling_subjects())) {
    const Recipe heads = small(s, 64, 64);
    std::vector<std::int64_t> lengths(16, 1);
    lengths[1] = 70;
    std::vector recipes{on_pool(packed(heads, {0, 0, 70}), {}, 64),
                        on_pool(packed(heads, offsets_for(lengths)), {.negative_indices = true})};
    if (s.backend.is_by_token()) {
      recipes = {on_pool(packed(heads, {0, 3, 3, 5}), {}, 1),
                 on_pool(packed(heads, {0, 1, 2}), {.negative_indices = true})};
    } else if (s.op.name != "gated_delta_rule" && s.op.name != "gla") {
      recipes.pop_back();  // It has many blocks, each slow under a sanitizer.
    }
    recipes.front().state_dtype = DType::bfloat16;
    recipes.front().settings.state_v_first = true;
    for (const Recipe& recipe : recipes) CHECK(s.gets_right(recipe, {.layout = Layout::bare}));
  }
}

TEST_CASE("PaTH's decode step") {
  for (const Subject& s : subjects_with(Meaning::direction)) {
    for (const std::int64_t size : {60, 128}) {
      Recipe recipe = small(s, size, size);
      recipe.sizes.B = recipe.sizes.HV = 2;
      const Prompts prompts{.first = 0, .stagger = recipe.sizes.T - 2};
      CHECK(Decoder(s, recipe, prompts, Layout::bare).decodes_rightly());
    }
  }
}

TEST_CASE("the WY step") {
  const Recipe dense{.sizes = {.T = 70, .K = 60, .V = 100}};
  for (const Subject& s : subjects()) {
    // It has one kernel, in float32.
    if (!s.op.stages || !s.op.stages->cuda_wy || !s.backend.is_by_token()) continue;
    for (const std::int64_t C : {16, 32, 64}) {
      for (const Recipe& recipe : {dense, packed(dense, {0, 0, 5, 75}, 80)}) {
        CHECK(WyCall(generate(s.op, recipe), C, DType::float32, Layout::bare).is_right());
      }
    }
  }
}

TEST_CASE("bad offsets") {
  for (const Subject& s : without_delta_rule(subjects())) {
    const std::int64_t T = s.backend.is_by_token() ? 20 : 70;
    const Recipe recipe = packed(small(s, 128, 128), {-3, T, 0, 1'000'000}, T);
    CHECK_NOTHROW(s.run(s.make(recipe), {.layout = Layout::bare}));
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
