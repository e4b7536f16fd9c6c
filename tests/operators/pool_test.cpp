// Pools of states, as a server uses them. The judge holds each slot that is not written to its
// bits, and the staged memory does so for the gaps between the slots.
#include <doctest/doctest.h>

#include <array>
#include <utility>

#include "harness/cases/alterations.hpp"
#include "harness/cases/parts.hpp"
#include "tests/support/pools.hpp"

namespace chunkwise::tests {
namespace {

constexpr std::array kPoolTypes{DType::float32, DType::bfloat16, DType::float16};

/// Turns variant i into one of the ways to store a pool and its indices. Any six in a row have each
/// type in each order, and any four each layout and each type of index.
How store(Recipe& recipe, std::size_t i) {
  constexpr std::array kLayouts{Layout::dense, Layout::gapped, Layout::heads_first,
                                Layout::misaligned};
  recipe.state_dtype = kPoolTypes.at(i % 3);
  recipe.settings.state_v_first = i / 3 % 2 == 1;
  recipe.offset_dtype = i / 2 % 2 == 0 ? DType::int32 : DType::int64;
  return {.layout = kLayouts.at(i % 4)};
}

/// Checks each recipe in the next way to store it, with NaN in the slots that are not read. The
/// subjects take turns, and a GPU goes on until each recipe has met each type in each order.
void check_stored_in_turn(const std::vector<Recipe>& recipes, const std::vector<Subject>& all,
                          std::size_t first = 0) {
  Turns turns;
  for (std::size_t i = 0; i < recipes.size(); ++i) {
    for (const Subject& s : turns.next(all)) {
      const std::size_t ways = s.backend.reference ? 1 : small_or_large(1, 6);
      for (std::size_t way = 0; way < ways; ++way) {
        Recipe recipe = recipes[i];
        const How how = store(recipe, first + i + way);
        Case c = s.make(recipe);
        poison_unread_slots(c);
        CHECK(is_right(s.run(std::move(c), how), s.precision()));
      }
    }
  }
}

std::vector<Subject> cheap_subjects() {
  return subjects_where([](const Subject& s) { return s.takes_pools() && !s.is_costly(); });
}

TEST_SUITE_BEGIN("pool");

TEST_CASE("a step of 1 to 9 tokens updates its slots in place") {
  std::vector<Recipe> recipes;
  for (std::int64_t T = 1; T <= 9; ++T) {
    Recipe recipe = on_pool(served(2, T), {.negative_indices = T % 4 == 0});
    if (T <= 2) recipe.sizes.HV = 2 * recipe.sizes.H;
    recipes.push_back(T % 3 == 1 ? as_a_layer(recipe) : recipe);
  }
  check_stored_in_turn(recipes, drafting_subjects());
}

TEST_CASE("a step takes a pool of each type beside inputs of each type, on every backend") {
  Turns turns;
  for (const DType dtype : kPoolTypes) {
    Recipe recipe = as_a_layer(on_pool(served(1, 1)));
    recipe.state_dtype = dtype;
    for (const Subject& s : turns.next(subjects_in_every_type())) {
      if (s.takes_pools()) CHECK(s.gets_right(recipe));
    }
  }
}

TEST_CASE("a step is right at head sizes that are not multiples of 4, and at the largest") {
  using HeadSizes = std::vector<std::pair<std::int64_t, std::int64_t>>;
  HeadSizes all{{1, 1}, {7, 12}, {12, 10}, {60, 36}};
  if (!platform().is_slow) all.insert(all.end(), {{64, 64}, {256, 256}, {512, 512}});
  std::vector<Recipe> recipes;
  for (const auto& [K, V] : all) {
    Recipe& recipe = recipes.emplace_back(on_pool(served(2, 2), {}, /*m=*/1));
    recipe.sizes.K = K;
    recipe.sizes.V = V;
  }
  check_stored_in_turn(recipes, drafting_subjects(), 2);
}

// Sequences 1 and 4 may start from zero, 2 and 4 are empty, and 3 may write nothing.
TEST_CASE("final states go where write_indices says, and an empty sequence copies its state") {
  const Recipe steps = served({2, 1, 0, 1, 0, 1});
  check_stored_in_turn(
      {on_pool(steps, {.negative_indices = true}), on_pool(steps, {.write_indices = true}),
       on_pool(steps, {.write_indices = true, .negative_indices = true}),
       on_pool(steps, {.shared_reads = true}), on_pool(served(3, 1), {.shared_reads = true}),
       on_pool(served(2, 0), {.write_indices = true})},
      drafting_subjects());
}

TEST_CASE("drafts write the state after every token, as far as D goes") {
  const Recipe uneven = served({3, 1, 0, 2});
  check_stored_in_turn(
      {on_pool(served(2, 4), {}, 1), as_a_layer(on_pool(served(1, 8), {}, 1)),
       on_pool(uneven, {.negative_indices = true}, 1), on_pool(uneven, {.D = 2}, 1),
       on_pool(uneven, {.shared_reads = true, .D = 5}, 1),
       on_pool(served({small_or_large(11, 70), 1}), {}, 1)},
      drafting_subjects());
}

TEST_CASE("a prefill reads and writes the slots that it names") {
  const Recipe uneven = served({small_or_large(70, 267), 3, 0, 12, 0});
  Recipe odd = on_pool(served(1, 70));
  odd.sizes.K = 7;
  odd.sizes.V = 10;
  check_stored_in_turn({on_pool(served(2, small_or_large(20, 200))),
                        as_a_layer(on_pool(uneven, {.negative_indices = true})),
                        on_pool(uneven, {.write_indices = true, .negative_indices = true}),
                        on_pool(uneven, {.shared_reads = true}), odd, on_pool(served(1, 64))},
                       cheap_subjects());
}

TEST_CASE("a prefill writes its state every 64 or 128 tokens, and after its last") {
  const std::int64_t T = small_or_large(130, 390);
  const Recipe uneven = served({T, 64, 0, 5});
  check_stored_in_turn({on_pool(uneven, {}, 64), as_a_layer(on_pool(served(1, T), {}, 128)),
                        on_pool(served(1, T), {.D = 1}, 64), on_pool(served(1, 128), {.D = 3}, 128),
                        on_pool(uneven, {.negative_indices = true, .shared_reads = true}, 64),
                        on_pool(served(small_or_large(1, 3), 128), {}, 64)},
                       cheap_subjects(), 1);

  // The host double's token-by-token rung gets one small case of its own.
  const auto is_costly = [](const Subject& s) { return s.takes_pools() && s.is_costly(); };
  for (const Subject& s : Turns().next(subjects_where(is_costly))) {
    CHECK(s.gets_right(on_pool(served({66, 0, 2}), {.negative_indices = true}, 64)));
  }
}

TEST_CASE("one long prompt and many short sequences are right in one packed call") {
  std::vector<std::int64_t> lengths(small_or_large(20, 200), 1);
  lengths[2] = 0;
  lengths[5] = small_or_large(70, 700);
  lengths[7] = 8;
  lengths[8] = 9;
  Recipe mixed = served(lengths);
  mixed.sizes.T += 3;  // Padding, as under a graph of fixed size.
  mixed.sizes.K = mixed.sizes.V = small_or_large(16, 64);
  const std::vector recipes{
      as_a_layer(on_pool(mixed, {.negative_indices = true})),
      on_pool(mixed, {.negative_indices = true, .shared_reads = true, .D = 2}, 64), mixed};
  Turns turns;
  for (std::size_t i = 0; i < recipes.size(); ++i) {
    for (const Subject& s : turns.next(cheap_subjects())) {
      if (platform().is_slow && !recipes[i].pool && s.op.name != "gated_delta_rule") continue;
      Recipe recipe = recipes[i];
      const How how = store(recipe, 4 * i);  // Each is dense, so that the step kernel can run.
      CHECK(is_right(s.run(without(Pass::backward, s.make(recipe)), how), s.precision()));
    }
  }
}

TEST_CASE("with the split off, a sequence's bits do not depend on the others in the pool") {
  for (const Subject& s : Turns(1).next(pooling_subjects())) {
    std::vector<std::int64_t> lengths(small_or_large(3, 20), 1);
    lengths[0] = s.is_costly() ? 10 : 70;
    const Case together = s.make(on_pool(served(lengths), {.write_indices = true}));
    const Case done = s.run(together, kBitForBit);
    // A step need not have the bits of a prefill, so only the prompt is run alone.
    CHECK(is_exactly(s.run(take_sequence(together, 0), kBitForBit), take_sequence(done, 0)));
  }
}

TEST_CASE("without a pool, h0 and ht may each have 16 bits, and h0 in a backward pass too") {
  using enum DType;
  Turns turns;
  for (const auto& [first, last] : {std::pair(bfloat16, float32),
                                    {float16, bfloat16},
                                    {float32, float16},
                                    {bfloat16, bfloat16}}) {
    for (const Subject& s : turns.next(pooling_subjects())) {
      // The first two have both passes, and the others are a prefill and a step.
      const bool is_step = first == last;
      const std::int64_t prompt = s.is_costly() ? 10 : small_or_large(20, 200);
      Recipe recipe = served(1, is_step ? 1 : prompt);
      recipe.state_dtype = first;
      recipe.settings.state_v_first = first == float16 || is_step;
      Case c = s.make(recipe);
      c["ht"] = Tensor(last, c["ht"].shape());
      if (first == float32 || is_step) c = without(Pass::backward, std::move(c));
      CHECK(is_right(s.run(std::move(c)), s.precision()));
    }
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
