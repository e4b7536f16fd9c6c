// Kernels that take an input in another form than ours, or differ from us in several ways at once.
#include <doctest/doctest.h>

#include <cmath>
#include <numbers>

#include "harness/diagnosis/diagnosis.hpp"
#include "tests/harness/scratch.hpp"
#include "tests/harness/sound.hpp"

namespace chunkwise::tests {
namespace {

// Each function rewrites a sound case as a kernel of that convention would have saved it.

Case saved(Keys keys = Keys::random) {
  return sound_case("gated_delta_rule",
                    {.sizes = {.T = 150, .H = 2, .HV = 2, .K = 16, .V = 16},
                     .offsets = {0, 70, 150},
                     .states = true,
                     .settings = {.use_qk_l2norm = keys == Keys::tiny},
                     .regime = {.keys = keys, .beta = {0.1, 0.9}},
                     .dtype = keys == Keys::tiny ? DType::float32 : DType::bfloat16,
                     .scalar_dtype = DType::float32});
}

Case with_logits(Case c) {
  for (std::int64_t i = 0; i < c["beta"].size(); ++i) {
    const double beta = c["beta"][i];
    c["beta"].set(i, std::log(beta / (1 - beta)));
    c["dbeta"].set(i, c["dbeta"][i] * beta * (1 - beta));
  }
  return c;
}

Case with_base_2(Case c) {
  multiply(c["g"], std::numbers::log2e);
  multiply(c["dg"], std::numbers::ln2);
  return c;
}

Case with_sums(Case c) {
  for (std::int64_t i = 0; i < c["g"].size(); ++i) {
    const std::int64_t t = i / 2;
    if (t == 0 || t == 64 || t == 70 || t == 134) continue;  // The first tokens of the chunks.
    c["g"].set(i, c["g"][i - 2] + c["g"][i]);
    c["dg"].set(i - 2, c["dg"][i - 2] - c["dg"][i]);
  }
  return c;
}

Case with_v_first(Case c) {
  for (const char* name : {"h0", "ht", "dh0", "dht"})
    c[name] = Tensor(transposed(c[name].view(), 2, 3));
  return c;
}

/// What the results are said to match under, or "".
std::string explanation_for(const Case& c) {
  return diagnose(c).explanation.value_or(Explanation{}).words;
}

TEST_SUITE_BEGIN("conventions");

TEST_CASE("an input in another form is named, and its gradient follows the chain rule") {
  CHECK(says(explanation_for(with_logits(saved())), "the results match if beta is a logit"));
  CHECK(explanation_for(with_base_2(saved())) == "the results match if g is a logarithm to base 2");
  CHECK(says(explanation_for(with_sums(saved())), "the results match if g is already summed"));

  // Our epsilon on vectors 1000 times as long is one of 1e-12 on these.
  Case c = saved(Keys::tiny);
  for (const char* name : {"q", "k"}) multiply(c[name], 1000);
  c = soundly(c);
  for (const char* name : {"q", "k"}) multiply(c[name], 1e-3);
  for (const char* name : {"dq", "dk"}) multiply(c[name], 1000);
  CHECK(says(explanation_for(c), "the results match if the norm of q and k has the epsilon 1e-12"));
}

TEST_CASE("two or three conventions are named together, and none that is not needed") {
  CHECK(explanation_for(with_sums(with_base_2(saved()))) ==
        "the results match if g is a logarithm to base 2; and if g is already summed within each "
        "chunk of 64");
  Case c = with_v_first(with_logits(saved()));
  c.settings.scale = 1;
  const std::string words = explanation_for(c);
  for (const char* part : {"the results match if h0 and ht are [V, K]", "logit", "scale K^-1/2"}) {
    CHECK(says(words, part));
  }
  multiply_row(c, "o", 0, 20, 1, -1);
  CHECK(explanation_for(c).empty());
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
