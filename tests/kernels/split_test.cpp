// The split of a long sequence into segments that run side by side. It is exact, so the inputs here
// remember far back: replaying only recent history would fail.
#include <doctest/doctest.h>

#include <cmath>

#include "harness/cases/parts.hpp"
#include "harness/gpu/gpu_case.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

/// The subjects whose rung can split.
std::vector<Subject> splitters() {
  std::vector<Subject> found;
  for (const Subject& s : stateful_subjects()) {
    if (!s.backend.is_by_token()) found.push_back(s);
  }
  return found;
}

/// Those that get the next long case, which on a slow platform is half of them.
std::vector<Subject> next_splitters(int turn) { return Turns(turn).next(splitters()); }

bool mentions_split(const std::string& text) { return text.find("split") != std::string::npos; }

/// One key head, with writes and decays so weak that the first token still matters at the last.
Recipe long_memory(std::int64_t head_size = 128) {
  Recipe recipe = one_head(small_or_large(1090, 2500));
  recipe.sizes.HV = small_or_large(1, 2);
  recipe.sizes.K = recipe.sizes.V = head_size;
  recipe.regime.beta = {0, 0.1};
  recipe.regime.gate = Gate::faint;
  return recipe;
}

/// That the call is split and right.
Claim splits_rightly(const Subject& s, const Recipe& recipe, const How& how = {}) {
  const Case c = s.run(s.make(recipe), how);
  if (!mentions_split(c.origin)) return {false, in_full(c) + "  It was not split.\n"};
  return is_right(c, s.precision());
}

TEST_SUITE_BEGIN("split");

TEST_CASE("only long sequences with few heads are split, and only if that is allowed") {
  for (const Subject& s : splitters()) {
    const auto splits = [&](std::int64_t B, std::int64_t T, bool allowed) {
      const Sizes sizes{.B = B, .T = T, .K = s.op.typical.K, .V = s.op.typical.V};
      const cuda::Options options = s.cuda_options({.split_sequences = allowed});
      return mentions_split(plan_for(s.op, sizes, s.backend.dtype, options).kernel);
    };
    CHECK(splits(1, 4096, true));
    CHECK_FALSE(splits(1, 4096, false));
    CHECK_FALSE(splits(1, 256, true));
    CHECK_FALSE(splits(1024, 4096, true));
  }
}

TEST_CASE("a split sequence is right") {
  for (const Subject& s : splitters()) CHECK(splits_rightly(s, long_memory()));
}

TEST_CASE("a long sequence is right at the other head sizes") {
  for (const std::int64_t size : {64, 100, 256}) {
    if (platform().is_slow && size != 64) continue;
    for (const Subject& s : next_splitters(1)) CHECK(s.gets_right(long_memory(size)));
  }
}

TEST_CASE("a split is right beside short and empty sequences, with every option") {
  const std::int64_t end = 7 + long_memory().sizes.T;
  Recipe recipe = packed(long_memory(), {0, 7, end, end, end + 30}, end + 50);
  recipe.settings = {.scale = 0.3, .use_qk_l2norm = true, .state_v_first = true};
  for (const Subject& s : next_splitters(0)) {
    recipe.extras = s.op.find("z") != nullptr;  // An attention map has no part in a split.
    CHECK(splits_rightly(s, recipe, {.layout = Layout::gapped, .checkpoint_level = 0}));
  }
}

TEST_CASE("a split is right when whole slots lie before the first offset") {
  const std::int64_t first = long_memory().sizes.T / 2 + 7;
  const Recipe recipe = packed(long_memory(64), {first, 4 * first});
  for (const Subject& s : next_splitters(1)) CHECK(splits_rightly(s, recipe));
}

TEST_CASE("a split sequence needs no states, and may update its state in place") {
  Recipe stateless = long_memory();
  stateless.states = false;
  stateless.regime = {.gate = Gate::spike};
  for (const Subject& s : next_splitters(0)) {
    CHECK(splits_rightly(s, stateless));
    const Case c = without(Pass::backward, s.make(long_memory()));
    CHECK(is_right(s.run(c, {.state_in_place = true}), s.precision()));
  }
}

TEST_CASE("a split is right when the forward pass keeps what the backward pass would repeat") {
  for (const Subject& s : next_splitters(1)) {
    CHECK(splits_rightly(s, long_memory(64), {.checkpoint_level = cuda::kAutomaticLevel}));
  }
}

TEST_CASE("at level 0 an operator with no chunk states keeps nothing, even if it is split") {
  for (const Subject& s : splitters()) {
    if (s.op.kernels.saves_states) continue;
    const Sizes sizes{.T = 4096, .K = s.op.typical.K, .V = s.op.typical.V};
    const cuda::Plan plan =
        plan_for(s.op, sizes, s.backend.dtype, s.cuda_options({.checkpoint_level = 0}));
    CHECK(mentions_split(plan.kernel));
    CHECK(plan.saved == 0);
  }
}

TEST_CASE("one sweep more than the GPU holds is relayed, and right") {
  const int sms = gpu::inventory().cards.front().multiprocessors;
  for (const Subject& s : Turns::of_twins().next(splitters())) {
    if (s.backend.rung != cuda::Rung::hopper || (platform().is_slow && !s.op.find("g"))) continue;
    const int blocks = s.op.name == "dplr" ? 2 * sms : sms;  // Two of its blocks share an SM.
    Recipe recipe = long_memory(64);
    recipe.sizes.B = blocks + 1;
    recipe.sizes.HV = 1;
    recipe.sizes.T = small_or_large(1024, 4096);
    recipe.sizes.K = recipe.sizes.V = 16;
    const Case c =
        s.run(small_or_large(0, 1) == 1 ? s.make(recipe) : without(Pass::backward, s.make(recipe)));
    CHECK(c.origin.find("relayed") != std::string::npos);
    CHECK(is_right(take_sequence(c, blocks), s.precision()));
  }
}

TEST_CASE("a backward pass starts from the links that a relayed forward pass has kept") {
  const int sms = gpu::inventory().cards.front().multiprocessors;
  Recipe recipe = long_memory(16);
  recipe.sizes = {.B = sms + 1, .T = small_or_large(1024, 4096), .K = 16, .V = 16};
  for (const Subject& s : splitters()) {
    const bool keeps_links =
        s.op.name == "iplr" || (s.op.name == "retention" && !platform().is_slow);
    if (s.backend.rung != cuda::Rung::hopper || !keeps_links) continue;
    const Case c = s.run(s.make(recipe), {.checkpoint_level = cuda::kAutomaticLevel});
    CHECK(c.origin.find("relayed") != std::string::npos);
    CHECK(is_right(take_sequence(c, sms), s.precision()));
  }
}

TEST_CASE("KDA and GDN-2 prepare their chunks first if the heads are few") {
  const int sms = gpu::inventory().cards.front().multiprocessors;
  for (const Subject& s : splitters()) {
    const auto prepares = [&](std::int64_t B, std::int64_t K, bool may_split,
                              std::int64_t T = 8192) {
      const cuda::Options options = s.cuda_options({.split_sequences = may_split});
      const Sizes sizes{.B = B, .T = T, .K = K, .V = 128};
      return plan_for(s.op, sizes, s.backend.dtype, options).kernel.ends_with("prepared first");
    };
    if (s.op.name != "kda" && s.op.name != "gdn2") continue;
    CHECK(prepares(sms / 4, 128, true));
    CHECK_FALSE(prepares(sms / 4, 128, false));
    CHECK_FALSE(prepares(sms / 4, 256, true));
    CHECK_FALSE(prepares(sms / 4, 128, true, /*T=*/1 << 22));  // It would take too much memory.
    CHECK_FALSE(prepares(sms, 128, true));
  }
}

TEST_CASE("KDA and GDN-2 split in rounds where one of many packed sequences is long") {
  const int sms = gpu::inventory().cards.front().multiprocessors;
  std::vector<std::int64_t> offsets{0};
  for (int n = 0; n < 4 * sms; ++n) offsets.push_back(long_memory().sizes.T + n);
  for (const Subject& s : next_splitters(0)) {
    if (s.op.name != "kda" && s.op.name != "gdn2") continue;
    const Case c = s.run(s.make(packed(long_memory(64), offsets)));
    CHECK(mentions_split(c.origin));
    CHECK(c.origin.find("prepared first") == std::string::npos);
    CHECK(is_right(take_sequence(c, 0), s.precision()));
  }
}

TEST_CASE("a NaN in a split sequence never reaches its neighbour") {
  const std::int64_t end = long_memory().sizes.T;
  for (const Subject& s : next_splitters(0)) {
    Case c = s.make(packed(long_memory(), {0, end, end + 30}));
    c["k"].set(0, NAN);
    c["do"].set(0, NAN);
    CHECK(is_right(take_sequence(s.run(c), 1), s.precision()));
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
