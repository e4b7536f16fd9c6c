// float16 holds numbers from 6e-5 to 65,504 with all their digits. A kernel's operands are products
// of its inputs, so they leave that range long before the inputs or the results do. Each result
// here is held to a fixed bound against float64. Based and PaTH have files of their own.
#include <doctest/doctest.h>

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "harness/judge/truth.hpp"
#include "harness/support/text.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

/// Rounding a result costs 0.02%, and ordinary inputs give up to 0.06%.
constexpr double kBound = 0.0015;

/// The operators with a K x V state, on both tensor-core rungs.
std::vector<Subject> chunked_in_float16() {
  std::vector<Subject> found;
  for (const Subject& s : subjects_in_every_type()) {
    const bool is_chunked = !s.backend.is_by_token() && s.carries_states();
    if (is_chunked && s.backend.dtype == DType::float16 && s.op.name != "based") found.push_back(s);
  }
  return found;
}

/// What to multiply each input by, if the operator has it.
using Factors = std::map<std::string, double>;

Case scaled(Case c, const Factors& factors) {
  for (const auto& [name, factor] : factors) {
    const bool is_gate = c.has(name) && c.op->find(name)->meaning == Meaning::erase_gate;
    if (!c.has(name) || (is_gate && factor > 1)) continue;  // Past 2, GDN-2's b expands the state.
    Tensor& tensor = c[name];
    for (std::int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, factor * tensor[i]);
  }
  return c;
}

/// A result may also be off by what storing the truth in its type would cost, which is much if the
/// truth itself is below the range.
void check_all_results(const Subject& s, const Case& inputs, const How& how = {}) {
  for (const Case& c : s.run_each_way(inputs, how)) {
    const Truth truth(c);
    for (const TensorSpec& spec : results_of(c)) {
      Tensor stored = c[spec.name];
      const Tensor& exact = truth[spec.name];
      for (std::int64_t i = 0; i < stored.size(); ++i) stored.set(i, exact[i]);
      const double unavoidable = truth.error_of(spec.name, stored);
      REQUIRE_MESSAGE(std::isfinite(unavoidable), "the true ", spec.name, " overflows");
      CHECK_MESSAGE(truth.error_of(spec.name, c[spec.name]) <= kBound + 2 * unavoidable, spec.name,
                    " of ", describe(c), " on ", s.backend.name);
    }
  }
}

Recipe head_of(std::int64_t T, std::int64_t K, std::int64_t V) {
  return {.sizes = {.T = T, .K = K, .V = V}, .states = true, .scalar_dtype = DType::float32};
}

const Factors kSmallKeys{{"q", 1e-3}, {"k", 1e-3}, {"h0", 1e-3}, {"dht", 1e-3}};
const Factors kAllSmall{{"q", 1e-3},  {"k", 1e-3},  {"v", 1e-3},
                        {"do", 1e-3}, {"h0", 1e-6}, {"dht", 1e-6}};

TEST_SUITE_BEGIN("float16_range");

TEST_CASE("the parts of a key head's gradients keep their digits below the normal range") {
  Recipe recipe = head_of(70, 64, 64);
  recipe.sizes.HV = 2;
  for (const Subject& s : chunked_in_float16()) {
    if (s.op.name != "gated_delta_rule") continue;
    check_all_results(
        s, scaled(s.make(recipe), {{"do", 1e-2}, {"dht", 1e-3}, {"v", 1e-2}, {"h0", 1e-3}}));
  }
}

TEST_CASE("in float16 the inputs may have any size") {
  for (const Factors& factors : std::vector<Factors>{
           kSmallKeys,
           kAllSmall,
           {{"q", 1e-3}, {"k", 1e-3}, {"v", 1e3}, {"do", 3e2}},
           {{"q", 1e3}, {"k", 1e-3}, {"v", 1e-3}, {"h0", 1e-6}},
           {{"v", 3e2}, {"h0", 1e3}, {"do", 1e-5}, {"dht", 1e-5}},
           {{"v", 1e-5}, {"h0", 1e-5}, {"do", 3e2}, {"dht", 1e3}},
           {{"q", 1e-3}, {"v", 1e3}, {"h0", 1e5}, {"do", 1e-3}, {"dht", 1e-6}},
           {{"q", 1e2}, {"beta", 1e-6}, {"a", 1e-3}, {"b", 1e-3}, {"h0", 1e-6}},
           {{"a", 1e-4}, {"b", 1e4}, {"v", 1e-2}, {"h0", 1e-2}},
           {{"a", 1e4}, {"b", 1e-4}, {"do", 1e-2}, {"dht", 1e-2}},
       }) {
    std::string words;
    for (const auto& [name, factor] : factors) words += concat(name, " x ", factor, "; ");
    INFO(words);
    for (const Subject& s : chunked_in_float16()) {
      check_all_results(s, scaled(s.make(head_of(small_or_large(80, 1000), 24, 16)), factors));
    }
  }
}

TEST_CASE("in float16 small inputs are right in every shape of block") {
  for (const Subject& s : chunked_in_float16()) {
    for (const auto& [K, V] : {std::pair{128, 128}, {200, 72}, {16, 300}}) {
      check_all_results(s, scaled(s.make(head_of(small_or_large(70, 500), K, V)), kAllSmall));
    }
  }
}

TEST_CASE("in float16 small inputs are right in a split sequence, and from saved states") {
  for (const Subject& s : chunked_in_float16()) {
    const Case c = scaled(s.make(head_of(small_or_large(800, 8192), 16, 16)), kSmallKeys);
    check_all_results(s, c, {.checkpoint_level = 0});
  }
}

// The gradients of the normalized rows are below the range, and those of the short raw rows are
// not.
TEST_CASE("in float16 the gradients of short rows survive their normalization") {
  for (const Subject& s : chunked_in_float16()) {
    for (const int K : {32, 200}) {
      Recipe recipe = head_of(70, K, 16);
      recipe.settings.use_qk_l2norm = true;
      if (!s.fit(recipe).settings.use_qk_l2norm) continue;
      const Factors factors{{"q", 1e-3},  {"k", 1e-3},  {"v", 1e-3},
                            {"h0", 1e-3}, {"do", 1e-3}, {"dht", 1e-3}};
      check_all_results(s, scaled(s.make(recipe), factors));
    }
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
