// Calls that activate their own gate and beta, as a layer's raw outputs need.
#include <doctest/doctest.h>

#include <array>

#include "harness/cases/alterations.hpp"
#include "harness/judge/truth.hpp"
#include "tests/support/cuda_call.hpp"
#include "tests/support/pieces.hpp"

namespace chunkwise::tests {
namespace {

using Bound = std::optional<double>;

constexpr std::array<Bound, 2> kBothGates{std::nullopt, kUsualLowerBound};

std::vector<Subject> gate_subjects() { return subjects_with("use_gate_in_kernel"); }

/// Two value heads, so that each must find its own parameters.
Recipe raw_gate(Bound bound, Gate gate = Gate::weak) {
  Recipe recipe = ordinary(platform().is_slow ? 32 : 128, platform().is_slow ? 16 : 128);
  recipe.settings = {.use_gate_in_kernel = true, .lower_bound = bound};
  recipe.regime.gate = gate;
  return recipe;
}

TEST_SUITE_BEGIN("raw_inputs");

// A faint gate needs the digits of a tiny softplus. At the spike, dA_log multiplies any noise in
// the log-decay's gradient by 2661.
TEST_CASE("both gates are right from faint to strong, and so are their parameters' gradients") {
  Turns turns;
  for (const Bound bound : kBothGates) {
    for (const Gate gate : {Gate::mixed, Gate::faint, Gate::strong, Gate::spike, Gate::spread}) {
      for (const Subject& s : turns.next(gate_subjects())) {
        for (const Case& c : s.run_each_way(s.make(raw_gate(bound, gate)))) {
          CHECK(is_right(c, s.precision()));
          const Truth truth(c);
          for (const char* name : {"dg", "dA_log", "ddt_bias"}) {
            CHECK_MESSAGE(truth.error_of(name, c[name]) <= 0.02, name, " of\n", in_full(c));
          }
        }
      }
    }
  }
}

TEST_CASE("beta may be the sigmoid of its input, or twice that") {
  Turns turns;
  for (const bool doubled : {false, true}) {
    Recipe recipe = one_head(70);
    recipe.settings = {.use_beta_sigmoid_in_kernel = true, .allow_neg_eigval = doubled};
    for (const Subject& s : turns.next(subjects_with("use_beta_sigmoid_in_kernel"))) {
      CHECK(s.gets_right(recipe));
    }
  }
}

TEST_CASE("every input may be raw, in the working type or in float32") {
  Turns turns;
  for (const bool is_wide : {false, true}) {
    for (const Subject& s : turns.next(subjects_in_every_type())) {
      if (!s.op.has_activations() || (is_wide && size_of(s.backend.dtype) != 2)) continue;
      Recipe recipe = as_a_layer(s.is_costly() ? ordinary(32, 16) : ordinary());
      recipe.regime.gate = is_wide ? Gate::mixed : Gate::weak;
      recipe.gate_dtype = recipe.scalar_dtype = recipe.parameter_dtype =
          is_wide ? DType::float32 : s.backend.dtype;
      CHECK(s.gets_right(recipe, {.checkpoint_level = is_wide ? 0 : 1}));
    }
  }
}

TEST_CASE("A_log and dt_bias may each be absent") {
  using Names = std::vector<std::string>;
  Turns turns;
  for (const Bound bound : kBothGates) {
    for (const Names& absent : {Names{"A_log"}, {"dt_bias"}, {"A_log", "dt_bias"}}) {
      for (const Subject& s : turns.next(gate_subjects())) {
        Case c = s.make(raw_gate(bound));
        for (const std::string& name : absent) {
          c.tensors.erase(name);
          c.tensors.erase("d" + name);
        }
        CHECK(is_right(s.run(c), s.precision()));
      }
    }
  }
}

TEST_CASE("a rate past float32's range, times a softplus below it, is no decay") {
  for (const Subject& s : gate_subjects()) {
    Case c = s.make(raw_gate(std::nullopt));
    overflow_rate(c);
    CHECK(is_right(s.run(c), s.precision()));
  }
}

TEST_CASE("rows outside every sequence add nothing to the parameters' gradients") {
  Turns turns;
  for (const Bound bound : kBothGates) {
    const Recipe recipe = packed(as_a_layer(raw_gate(bound)), {5, 8, 8, 80}, 90);
    for (const Subject& s : turns.next(gate_subjects())) {
      Case c = s.make(recipe);
      poison_padding(c);
      c = s.run(c, {.layout = bound ? Layout::misaligned : Layout::dense});
      CHECK(is_right(c, s.precision()));
      CHECK(is_zero_outside_sequences(c));
    }
  }
}

TEST_CASE("with no token in any sequence, the parameters' gradients are zero") {
  const Recipe some = raw_gate(std::nullopt);
  Recipe no_tokens = some;
  no_tokens.sizes.T = 0;
  Recipe no_items = some;
  no_items.sizes.B = 0;
  for (const Recipe& recipe : {no_tokens, no_items, packed(some, {3, 3}, 10)}) {
    for (const Subject& s : gate_subjects()) {
      const Case c = s.run(s.make(recipe));
      CHECK_MESSAGE(norm(c["dA_log"]) + norm(c["ddt_bias"]) == 0, in_full(c));
    }
  }
}

TEST_CASE("prefill and then decoding equals the whole, and the parameters' gradients add up") {
  Turns turns;
  for (const Bound bound : kBothGates) {
    Recipe recipe = as_a_layer(raw_gate(bound));
    recipe.sizes.T = 70;
    for (const Subject& s : turns.next(gate_subjects())) {
      CHECK(is_right(run_in_pieces(s, s.make(recipe), {68, 69}), s.precision()));
    }
  }
}

TEST_CASE("the reference refuses bad offsets, and the GPU makes the parameters' gradients NaN") {
  const Recipe recipe = packed(as_a_layer(raw_gate(std::nullopt)), {0, 9, 4, 20});
  for (const Subject& s : gate_subjects()) {
    const Case c = s.make(recipe);
    if (s.backend.reference) {
      CHECK(is_refused([&] { s.run(c); }, "cu_seqlens[2]"));
      continue;
    }
    CudaCall call(c, s.cuda_options());
    for (const TensorSpec& spec :
         results_of(c)) {  // They start as NaN, which would pass unwritten.
      call.staged.overwrite(spec.name, zeros(c[spec.name].dtype(), c[spec.name].shape()));
    }
    for (const Pass pass : {Pass::forward, Pass::backward}) call.launch(pass);
    CHECK(is_all_nan(call.collect()));
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
