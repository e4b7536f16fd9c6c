// A NaN stays in its sequence and its head. Masking by multiplication would let it out, since
// 0 * NaN is NaN.
#include <doctest/doctest.h>

#include "harness/cases/parts.hpp"
#include "harness/judge/truth.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

/// The case with NaN in all that a call reads at indices [begin, end) of each of the axes.
Case poisoned(Case c, const std::map<Axis, std::pair<std::int64_t, std::int64_t>>& ranges) {
  for (const TensorSpec& spec : c.op->tensors) {
    if (spec.is_result() || !c.has(spec.name)) continue;
    for (int i = 0; i < std::ssize(spec.axes); ++i) {
      const auto range = ranges.find(spec.axes[i]);
      if (range == ranges.end()) continue;
      const View part = slice(c[spec.name].view(), i, range->second.first, range->second.second);
      copy(Tensor(part.dtype, shape_of(part)).view(), part);
    }
  }
  return c;
}

TEST_SUITE_BEGIN("isolation");

TEST_CASE("a NaN never reaches the packed sequences on either side") {
  Turns turns = Turns::of_twins();
  for (const bool normalized : {false, true}) {
    Recipe recipe = packed(one_head(0), {0, 70, 80, 110});
    if (normalized) recipe = as_a_layer(recipe);
    recipe.extras = true;
    for (const Subject& s : turns.next(normalized ? subjects_with("use_qk_l2norm") : subjects())) {
      const Case c = s.run(poisoned(s.make(recipe), {{Axis::T, {70, 80}}, {Axis::N, {1, 2}}}));
      CHECK(is_right(take_sequence(c, 0), s.precision()));
      CHECK(is_right(take_sequence(c, 2), s.precision()));
    }
  }
}

TEST_CASE("a NaN past the last offset reaches nothing") {
  Turns turns = Turns::of_twins();
  for (const Subject& s : turns.next()) {
    Recipe recipe = packed(one_head(0), {0, 30}, 50);
    recipe.extras = true;
    const Case c = s.make(recipe);
    CHECK(is_right(s.run(poisoned(c, {{Axis::T, {30, 50}}})), s.precision()));
  }
}

TEST_CASE("a NaN before the first offset reaches nothing, and its rows get zeros") {
  Turns turns;
  // The first offsets lie inside a chunk, at its edge, and past a whole block of PaTH's.
  for (const std::int64_t first : {5, 64, 600}) {
    for (const Subject& s : turns.next(subjects_in_every_type())) {
      if (!s.backend.is_main && first != 5) continue;
      const std::int64_t end = first + (s.is_costly() ? 20 : 75);
      Recipe recipe = packed(ordinary(64, 32), {first, first + 2, end}, end + 3);
      recipe.settings.use_qk_l2norm = true;
      recipe.extras = true;
      const Case c = s.run(poisoned(s.make(recipe), {{Axis::T, {0, first}}}));
      CHECK(is_zero_outside_sequences(c));
      for (const std::int64_t n : {0, 1}) CHECK(is_right(take_sequence(c, n), s.precision()));
    }
  }
}

TEST_CASE("a NaN never reaches another batch item") {
  Turns turns = Turns::of_twins();
  Recipe recipe = one_head(30);
  recipe.sizes.B = 3;
  for (const Subject& s : turns.next()) {
    const Case c = s.run(poisoned(s.make(recipe), {{Axis::B, {1, 2}}, {Axis::N, {1, 2}}}));
    CHECK(is_right(take_sequence(c, 0), s.precision()));
    CHECK(is_right(take_sequence(c, 2), s.precision()));
  }
}

TEST_CASE("a NaN never reaches another head") {
  Turns turns;
  for (const std::int64_t size : {48, 64, 128}) {
    const Recipe recipe{.sizes = {.T = 30, .H = 3, .HV = 3, .K = size, .V = size},
                        .states = true,
                        .settings = {.use_gate_in_kernel = size != 64}};
    for (const Subject& s : turns.next()) {
      const Case c = s.run(poisoned(s.make(recipe), {{Axis::H, {1, 2}}, {Axis::HV, {1, 2}}}));
      CHECK(is_right(take_key_head(c, 0), s.precision()));
      CHECK(is_right(take_key_head(c, 2), s.precision()));
    }
  }
}

TEST_CASE("a NaN never reaches the output of a head that shares its keys") {
  const Recipe recipe{.sizes = {.T = 30, .H = 1, .HV = 2, .K = 64, .V = 64}, .states = true};
  for (const Subject& s : grouping_subjects()) {
    const Case clean = without(Pass::backward, s.make(recipe));
    const auto first_head = [](const Case& c) { return Tensor(slice(c["o"].view(), 2, 0, 1)); };
    const Case c = s.run(poisoned(clean, {{Axis::HV, {1, 2}}}));
    CHECK_MESSAGE(distance(first_head(c), first_head(s.run(clean))) == 0, in_full(c));
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
