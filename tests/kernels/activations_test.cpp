// Every operator on the activations of a trained model: see tests/data/activations.md. Unlike
// random inputs, they have means, outliers and sharp attention.
//
// The bounds are fixed. The judge's tolerance follows a run that rounds as the kernels do, so it
// would excuse a fault of that rounding.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <iostream>

#include "harness/files/safetensors.hpp"
#include "harness/judge/truth.hpp"
#include "harness/support/text.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

constexpr std::int64_t kTokens = 576;
constexpr std::int64_t kChannels = 64;

/// One attention head of the model. Each tensor is [kTokens, kChannels].
struct Head {
  Tensor q, k, v, d_o;
};

Head load_head(const std::string& name) {
  SafetensorsReader file("tests/data/activations.safetensors");
  const auto load = [&](const char* tensor) { return file.load(file.entries().at(name + tensor)); };
  return {load(".q"), load(".k"), load(".v"), load(".do")};
}

/// An input's value at a token and a channel.
using Values = std::function<double(std::int64_t t, std::int64_t channel)>;

Values as_stored(const Tensor& x) {
  return [&x](std::int64_t t, std::int64_t channel) { return x[t * kChannels + channel]; };
}

Values of_unit_length(const Tensor& x) {
  return [&x](std::int64_t t, std::int64_t channel) {
    return x[t * kChannels + channel] / norm(Tensor(slice(x.view(), 0, t, t + 1)));
  };
}

/// Fills an input of a case with one head, if the case has it. A narrow one gets the first
/// channels.
void fill(Case& c, std::string_view name, const Values& values) {
  if (!c.has(name)) return;
  Tensor& input = c[name];
  const std::int64_t width = input.size() / sizes_of(c).T;
  for (std::int64_t i = 0; i < input.size(); ++i) input.set(i, values(i / width, i % width));
}

/// The operator on the head's first K channels of q and k, with the inputs that GPT-2 lacks derived
/// as a model would. Channels of v stand in for the projections of the hidden state.
Case case_of(const Subject& s, const Head& head, std::int64_t K) {
  Recipe recipe{.sizes = {.T = s.is_costly() ? 20 : kTokens, .K = K, .V = kChannels}};
  recipe.settings.use_qk_l2norm = true;
  recipe.regime.gate = Gate::faint;  // Retention's decay.
  recipe.scalar_dtype = DType::float32;
  recipe = s.fit(recipe);
  recipe.sizes.K = K;  // With no states, Based takes any K.
  Case c = generate(s.op, recipe);

  const Values v = as_stored(head.v);
  const Values unit_k = of_unit_length(head.k);
  const auto beta = [&](std::int64_t t) { return s.op.ordinary_beta / (1 + std::exp(-v(t, 0))); };
  const bool is_iplr = c.has("a");  // Or DPLR. They have no norm of their own.
  fill(c, "q", is_iplr ? of_unit_length(head.q) : as_stored(head.q));
  fill(c, "k", is_iplr ? unit_k : as_stored(head.k));
  fill(c, "v", v);
  fill(c, "do", as_stored(head.d_o));
  fill(c, "beta", [&](std::int64_t t, std::int64_t) { return beta(t); });
  fill(c, "g", [&](std::int64_t t, std::int64_t i) {
    return -std::log1p(std::exp(v(t, (i + 1) % kChannels) - 4));
  });
  if (s.op.find(Meaning::erase_gate)) {
    const auto gate = [&](std::int64_t t, std::int64_t i) { return 1 / (1 + std::exp(-v(t, i))); };
    for (const char* name : {"b", "w"}) fill(c, name, gate);
    return c;
  }
  fill(c, "w", of_unit_length(head.v));
  fill(c, "b", unit_k);
  fill(c, "a", [&](std::int64_t t, std::int64_t i) { return -beta(t) * unit_k(t, i); });
  return c;
}

/// The most relative error that any result may have.
///
/// A large channel makes neighbouring keys alike, and then the triangular solve of the delta rules
/// and IPLR magnifies each rounding: see docs/iplr.md. There, exact arithmetic on operands that
/// are rounded to bfloat16 is off by up to 3.3%, so the bound is targets_test.cpp's for such keys.
double bound_for(const Subject& s, const std::string& head) {
  if (s.backend.dtype == DType::float16) return 0.005;
  const bool solves = s.op.stages && s.op.stages->reference_wy && !s.backend.is_by_token();
  return solves && head == "large_channel" ? 0.0475 : 0.02;
}

/// Runs both passes, holds each result to the bound, and prints the errors on one line.
void check_errors(const Subject& s, const Case& inputs, const std::string& head) {
  for (const Case& c : s.run_each_way(inputs)) {
    const Truth truth(c);
    const std::string subject =
        concat(s.op.name, " on ", s.backend.name, ", ", name_of(s.backend.dtype), ", ", head,
               ", K = ", sizes_of(c).K);
    std::string line = subject + ", error in %:";
    for (const TensorSpec& spec : results_of(c)) {
      const double error = truth.error_of(spec.name, c[spec.name]);
      CHECK_MESSAGE(error <= bound_for(s, head), spec.name, " of ", subject);
      line += concat("  ", spec.name, " ", fixed(100 * error, 2));
    }
    std::cout << line << '\n';
  }
}

/// Calls f(subject, head, name) for the operator on each rung and form, in both 16-bit types. A GPU
/// takes every head, and the slow host double only the one that is hardest for the operator.
template <class Function>
void for_each_head(std::string_view op, const std::string& hardest, const Function& f) {
  for (const std::string name : {"sharp", "sink", "large_channel"}) {
    if (platform().is_slow && name != hardest) continue;
    const Head head = load_head(name);
    for (const Subject& s : subjects_in_every_type()) {
      if (s.op.name == op && s.backend.dtype != DType::float32) f(s, head, name);
    }
  }
}

void check_all_channels(const Subject& s, const Head& head, const std::string& name) {
  check_errors(s, case_of(s, head, kChannels), name);
}

TEST_SUITE_BEGIN("activations");

TEST_CASE("the delta rules, IPLR, retention and simple GLA are right on a model's activations") {
  for (const char* op : {"delta_rule", "gated_delta_rule", "iplr", "retention", "simple_gla"}) {
    for_each_head(op, "large_channel", check_all_channels);
  }
}

TEST_CASE("so are the operators with a decay for each channel") {
  for (const char* op : {"gla", "kda", "gdn2", "dplr"}) {
    for_each_head(op, "large_channel", check_all_channels);
  }
}

TEST_CASE("Based is right on 16 channels of a model's activations") {
  for_each_head("based", "large_channel", [](const Subject& s, const Head& head, const auto& name) {
    check_errors(s, case_of(s, head, 16), name);  // The large channel is number 9.
  });
}

TEST_CASE("Based is right on all channels of a model's activations") {
  for_each_head("based", "large_channel", [](const Subject& s, const Head& head, const auto& name) {
    // At this K the automatic form is the parallel one, and the float32 rung has 4,161 features.
    if (!s.backend.is_parallel() && !s.is_costly()) check_all_channels(s, head, name);
  });
}

TEST_CASE("PaTH is right on a model's activations") {
  for_each_head("path", "sharp", check_all_channels);
}

// This is the model's own softmax attention.
TEST_CASE("PaTH with beta = 0 and no decay is right on a model's activations") {
  for_each_head("path", "sharp", [](const Subject& s, const Head& head, const auto& name) {
    Case c = case_of(s, head, kChannels);
    for (const char* input : {"beta", "g"}) c[input] = zeros(c[input].dtype(), c[input].shape());
    check_errors(s, c, name);
  });
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
