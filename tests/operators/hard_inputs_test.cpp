// The values on which kernels of this family have broken. Each test names the fault that it
// exposes.
#include <doctest/doctest.h>

#include <cmath>

#include "harness/cases/parts.hpp"
#include "harness/judge/truth.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

/// Those with a decay for each token or for each head.
std::vector<Subject> decaying_subjects() { return subjects_with(Meaning::log_decay); }

/// Those with a decay for each token.
std::vector<Subject> gated_subjects() {
  return subjects_where([](const Subject& s) { return s.op.gate() != nullptr; });
}

std::vector<Subject> channel_subjects() {
  return subjects_where([](const Subject& s) { return s.op.has_channel_gate(); });
}

/// Those whose chunks invert a triangular matrix.
std::vector<Subject> solving_subjects() {
  return subjects_where([](const Subject& s) { return s.op.has_beta(); });
}

/// The operator with the same rule and no decay.
const Operator& without_gate(const Operator& op) {
  if (op.has_optional_gate()) return operator_named(op.name);
  if (op.find(Meaning::strength)) return operator_named("delta_rule");
  return operator_named(op.find(Meaning::reader) ? "iplr" : "simple_gla");
}

Recipe with_gate(Gate gate, std::int64_t T) {
  Recipe recipe = one_head(T);
  recipe.regime.gate = gate;
  return recipe;
}

TEST_SUITE_BEGIN("hard_inputs");

// Repeated squaring blows up here, though on random keys it looks sound.
TEST_CASE("the triangular inverse survives correlated keys") {
  Turns turns;
  for (const double beta : {0.99, 1.99}) {
    for (const Keys keys : {Keys::cosine_90, Keys::cosine_99, Keys::equal}) {
      Recipe recipe = with_gate(Gate::weak, small_or_large(80, 200));
      recipe.regime.keys = keys;
      recipe.regime.beta = {beta, beta};
      for (const Subject& s : turns.next(solving_subjects())) {
        // On equal keys with beta near 2, 16-bit operands alone can cost tens of percent.
        const bool beyond_16_bits = keys == Keys::equal && beta > 1 && size_of(s.precision()) == 2;
        for (const Case& c : s.run_each_way(s.make(recipe))) {
          CHECK(is_right(c, s.precision(),
                         beyond_16_bits ? Verdict::ill_conditioned : Verdict::pass));
        }
      }
    }
  }
}

// A kernel that exchanges a and b, or takes either for a unit vector, is far off here.
TEST_CASE("a and b need not be parallel, nor of unit length") {
  Recipe recipe = one_head(small_or_large(70, 300));
  recipe.regime.skewed = true;
  for (const Subject& s : subjects_with(Meaning::reader)) CHECK(s.gets_right(recipe));
}

// Each step multiplies one direction by 1.5. An inverse in float16 overflows here.
TEST_CASE("the triangular inverse may be far past the range of float16") {
  Recipe recipe = one_head(70);
  recipe.regime = {.keys = Keys::cosine_99, .beta = {-0.5, -0.5}, .gate = Gate::weak};
  for (const Subject& s : subjects_with(Meaning::reader)) {
    Case c = s.make(recipe);
    Tensor T(DType::float64, {1, 70, 1, 64});
    s.op.stages->reference_wy(call_of(c), {.chunk_size = 64, .t = T.view()}, {});
    REQUIRE_FALSE(all_within(T, -1e9, 1e9));
    CHECK(is_right(s.run(c), s.precision()));
  }
}

// exp(G_i) * exp(-G_j) overflows here, and so does exp(G_i - G_j) if it is masked afterwards.
TEST_CASE("a decay is the exponential of a difference that is never positive") {
  Turns turns;
  for (const Recipe& recipe : {with_gate(Gate::steady, 63), with_gate(Gate::spike, 150)}) {
    for (const Subject& s : turns.next(decaying_subjects())) CHECK(s.gets_right(recipe));
  }
}

// A block of 16 tokens has no range in which to factor the strong channels' decays, and a floor
// under the gate lets the state leak past minus infinity.
TEST_CASE("each channel has its own decay, from -1e-4 to -100 and minus infinity") {
  Turns turns = Turns::of_twins();
  for (const Gate gate : {Gate::spread, Gate::minus_infinity}) {
    for (const Subject& s : turns.next(channel_subjects())) {
      CHECK(s.gets_right(with_gate(gate, small_or_large(80, 300))));
    }
  }
}

// A mask taken from the sign of G_i - G_j lets the future in wherever g is zero.
TEST_CASE("a gate may be zero, which is the rule without a gate") {
  Turns turns;
  for (const Subject& s : turns.next(decaying_subjects())) {
    CHECK(s.gets_right(with_gate(Gate::half_zero, 100)));
  }
  for (const Subject& s : turns.next(decaying_subjects())) {
    Case c = s.run(s.make(with_gate(Gate::zero, 100)));
    CHECK(is_right(c, s.precision()));
    if (!s.op.gate() || s.op.find(Meaning::erase_gate)) continue;  // GDN-2 has no such rule.
    c.op = &without_gate(s.op);
    c.tensors.erase("g");
    c.tensors.erase("dg");
    CHECK(is_right(c, s.precision()));
  }
}

// Here dg is some 20,000 times smaller than q'dq and k'dk, from whose difference it can be had.
TEST_CASE("the gate's gradient does not cancel under a strong gate") {
  for (const Subject& s : gated_subjects()) {
    // Without channels, a few tokens of each head make up most of the norm.
    const bool needs_few = platform().is_slow && s.op.has_channel_gate();
    Recipe recipe = with_gate(Gate::strong, needs_few ? 70 : 256);
    recipe.sizes.H = recipe.sizes.HV = needs_few ? 1 : 2;
    for (const Case& c : s.run_each_way(s.make(recipe))) {
      CHECK(is_right(c, s.precision()));
      CHECK_MESSAGE(Truth(c).error_of("dg", c["dg"]) <= 0.01, in_full(c));
    }
  }
}

TEST_CASE("the first token's dg is zero without h0") {
  Recipe recipe = with_gate(Gate::half_zero, 1);
  recipe.sizes.HV = 2;
  recipe.states = false;
  for (const Subject& s : gated_subjects()) CHECK(s.gets_right(recipe));
}

// A strong gate would wipe the state before a wrong decay of it could show.
TEST_CASE("the carried state decays rightly under a weak gate") {
  Turns turns;
  for (const std::int64_t T : {64, 111, 192}) {
    for (const Subject& s : turns.next(decaying_subjects()))
      CHECK(s.gets_right(with_gate(Gate::weak, T)));
  }
}

// RetNet's gamma rounds to 1 from head 4 in bfloat16, and from head 20 in float32. Among 32 heads
// the error of a few would be diluted, so each is judged alone.
TEST_CASE("each of 32 heads keeps its slow decay") {
  const Recipe recipe{.sizes = {.T = small_or_large(70, 2048), .H = 32, .HV = 32, .K = 16, .V = 16},
                      .states = true};
  for (const Subject& s : subjects_with("log_decay")) {
    const Case c = s.run(s.make(recipe));
    for (std::int64_t h = 0; h < recipe.sizes.H; ++h) {
      CHECK_MESSAGE(is_right(take_key_head(c, h), s.precision()), "head ", h);
    }
  }
}

// Here dq and dk are a millionth of the two terms whose difference they are.
TEST_CASE("a lone token's normalized output does not depend on q and k") {
  Recipe recipe = one_head(1);
  recipe.states = false;
  for (const Subject& s : subjects_with("use_norm")) CHECK(s.gets_right(recipe));
}

// Staging a gradient in float16 would lose the first and overflow on the second.
TEST_CASE("gradients may be very small or very large") {
  Turns turns;
  for (const double scale : {0x1p-20, 0x1p10}) {
    Recipe recipe = one_head(130);
    recipe.regime.incoming_scale = scale;
    for (const Subject& s : turns.next()) CHECK(s.gets_right(recipe));
  }
}

TEST_CASE("a state past the range of float16 gives a right result or one that is not finite") {
  for (const Subject& s : subjects_in_every_type()) {
    if (s.backend.dtype != DType::float16 || !s.carries_states()) continue;
    Case c = s.make(one_head(70));
    c["h0"].set(0, 65536);
    c = s.run(c);
    const Truth truth(c);
    for (const TensorSpec& spec : results_of(c)) {
      const double error = truth.error_of(spec.name, c[spec.name]);
      const bool right_or_visible = error <= 0.005 || !std::isfinite(error);
      CHECK_MESSAGE(right_or_visible, spec.name, " is off by ", error, "\n", in_full(c));
    }
  }
}

// Rounding beta to 16 bits would put an error of about 1e-3 into the state.
TEST_CASE("a decode step keeps the precision of a float32 beta") {
  for (const Subject& s : subjects_in_every_type()) {
    if (size_of(s.precision()) == 2 || !s.carries_states()) continue;
    Recipe recipe = one_head(1);
    recipe.sizes.HV = 4;
    recipe.scalar_dtype = DType::float32;
    const Case c = s.run(without(Pass::backward, s.make(recipe)));
    CHECK_MESSAGE(Truth(c).error_of("ht", c["ht"]) <= 1e-6, in_full(c));
  }
}

// x / sqrt(x'x + 1e-6) and x / (|x| + 1e-6) differ tenfold at this length.
TEST_CASE("the normalization's epsilon is under the root") {
  Recipe recipe = one_head(70);
  recipe.regime.keys = Keys::tiny;
  recipe.settings.use_qk_l2norm = true;
  for (const Subject& s : subjects_with("use_qk_l2norm")) CHECK(s.gets_right(recipe));
}

// The chunks outnumber the slots of every ring, so a norm that is read from the wrong one shows.
TEST_CASE("each query is divided by its own length") {
  Turns turns = Turns::of_twins();
  for (const std::int64_t size : {64, 128, 256}) {
    for (const Subject& s : turns.next(subjects_with("use_qk_l2norm"))) {
      const std::int64_t T = s.is_costly() ? 10 : 7 * 64 + 1;
      const Recipe recipe{.sizes = {.T = T, .K = size, .V = 72},
                          .settings = {.use_qk_l2norm = true}};
      Case c = without(Pass::backward, s.make(recipe));
      Tensor& q = c["q"];
      for (std::int64_t i = 0; i < q.size(); ++i) q.set(i, std::exp2(i / size % 11 - 3) * q[i]);
      CHECK(is_right(s.run(c, {.split_sequences = false}), s.precision()));
    }
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
