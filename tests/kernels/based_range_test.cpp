// Based's sums grow with the length and with the fourth power of q and k, its quotients shrink, and
// its dq is a small difference of such sums. Each result here is held to a fixed bound against
// float64. The judge's sound run rounds what the kernels round, and would excuse their faults.
#include <doctest/doctest.h>

#include <functional>
#include <string>
#include <vector>

#include "harness/judge/truth.hpp"
#include "harness/support/text.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

/// Rounding a result costs 0.02% in float16, and 0.17% in bfloat16.
double bound_for(const Subject& s) { return s.backend.dtype == DType::float16 ? 0.0015 : 0.012; }

/// Based on each rung and form in float16.
std::vector<Subject> in_float16() {
  std::vector<Subject> found;
  for (const Subject& s : subjects_in_every_type()) {
    if (s.op.name == "based" && s.backend.dtype == DType::float16) found.push_back(s);
  }
  return found;
}

/// The same in both 16-bit types. The token-by-token rung has the same arithmetic in either.
std::vector<Subject> in_16_bits() {
  std::vector<Subject> found = in_float16();
  for (const Subject& s : subjects_in_every_type()) {
    const bool is_wanted = s.backend.dtype == DType::bfloat16 && !s.backend.is_by_token();
    if (s.op.name == "based" && is_wanted) found.push_back(s);
  }
  return found;
}

/// One head. z may be past float16's range where o is not, so it is float32.
Recipe head_of(const Subject& s, std::int64_t T, std::int64_t V = 16) {
  return {.sizes = {.T = s.is_costly() ? 10 : T, .K = 16, .V = V}, .scalar_dtype = DType::float32};
}

/// Replaces each element x of a head's tensor by f(x, token, channel).
template <class Function>
void change(Tensor& tensor, const Function& f) {
  const std::int64_t width = tensor.shape().back();
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    tensor.set(i, f(tensor[i], i / width, i % width));
  }
}

void multiply(Tensor& tensor, double factor) {
  change(tensor, [&](double x, auto, auto) { return factor * x; });
}

void add(Tensor& tensor, double mean) {
  change(tensor, [&](double x, auto, auto) { return x + mean; });
}

void check_all_results(const Subject& s, const Case& inputs, const How& how = {}) {
  const Case c = s.run(inputs, how);
  const Truth truth(c);
  for (const TensorSpec& spec : results_of(c)) {
    const double error = truth.error_of(spec.name, c[spec.name]);
    CHECK_MESSAGE(error <= bound_for(s), spec.name, " of ", describe(c), " on ", s.backend.name);
  }
}

/// Factors for standard normal inputs, under which every true result is within float16's range.
struct Magnitudes {
  double q = 1, k = 1, v = 1, d_o = 1;
  bool use_norm = true;
};

/// Gives the case an h0 of `tokens` earlier tokens, which `alter` changes as it does the case's.
Case after_earlier_tokens(const Subject& s, Recipe recipe, std::int64_t tokens,
                          const std::function<void(Case&)>& alter) {
  recipe.states = true;
  Case c = s.make(recipe);
  recipe.sizes.T = tokens;
  recipe.seed += 1;
  Case earlier = without(Pass::backward, s.make(recipe));
  alter(earlier);
  run_reference(earlier);
  alter(c);
  c["h0"] = earlier["ht"];
  c.tensors.erase("dht");  // It would hide the errors of what comes through o.
  return c;
}

TEST_SUITE_BEGIN("based_range");

TEST_CASE("in float16 Based's inputs may have any size") {
  for (const Magnitudes& size : std::vector<Magnitudes>{
           {.q = 3, .k = 3},
           {.q = 1e3, .k = 1e3, .d_o = 1e3},
           {.q = 1e-3, .k = 1e3},
           {.q = 1e3, .k = 1e-3},
           {.v = 1e4, .d_o = 1e-4},
           {.v = 1e-2, .d_o = 1e4},
           {.q = 30, .k = 30, .v = 1e-4, .d_o = 1e-4, .use_norm = false},
       }) {
    INFO("q ", size.q, ", k ", size.k, ", v ", size.v, ", do ", size.d_o);
    for (const Subject& s : in_float16()) {
      Recipe recipe = head_of(s, small_or_large(140, size.use_norm ? 8192 : 1000));
      recipe.settings.use_norm = size.use_norm;
      Case c = s.make(recipe);
      multiply(c["q"], size.q);
      multiply(c["k"], size.k);
      multiply(c["v"], size.v);
      multiply(c["do"], size.d_o);
      check_all_results(s, c);
    }
  }
}

// dO / z is below float16's range, and the gradients are not.
TEST_CASE("in float16 Based's gradients may be small") {
  for (const Subject& s : in_float16()) {
    Case c = s.make(head_of(s, small_or_large(200, 8192), 72));
    for (const char* name : {"q", "k"}) multiply(c[name], small_or_large(4, 1));
    multiply(c["do"], 0x1p-10);
    check_all_results(s, c);
  }
}

// GPT-2's keys have such a channel.
TEST_CASE("in float16 a channel of Based's keys may be large, with states and z, split or not") {
  for (const Subject& s : in_float16()) {
    Recipe recipe = head_of(s, small_or_large(780, 8192));
    recipe.states = recipe.extras = true;
    if (s.backend.is_parallel()) recipe.sizes.T = small_or_large(140, 8192);
    Case c = s.make(recipe);
    change(c["k"], [](double x, auto, auto channel) { return channel == 3 ? x + 20 : x; });
    add(c["v"], 1);
    check_all_results(s, c);
    if (!s.backend.is_parallel() && !s.backend.is_by_token()) check_all_results(s, c, kBitForBit);
  }
}

TEST_CASE("Based may go on from a long sequence whose values have a mean") {
  const auto alter = [](Case& c) {
    multiply(c["k"], 3);
    add(c["v"], 2);
  };
  for (const Subject& s : in_16_bits()) {
    if (!s.carries_states()) continue;
    Case c = after_earlier_tokens(s, head_of(s, 140), small_or_large(16'384, 131'072), alter);
    multiply(c["do"], 0x1p10);
    check_all_results(s, c);
    if (!s.backend.is_by_token()) continue;
    Recipe step = head_of(s, 1);
    step.sizes.T = 1;
    c = after_earlier_tokens(s, step, 16'384, alter);
    check_all_results(s, without(Pass::backward, c));
  }
}

// The last token has no gradient, as if it were masked, so it has no part in the others' results.
TEST_CASE("in float16 one large token of Based does not spoil those before it") {
  for (const Subject& s : in_float16()) {
    for (const char* large : {"q", "k", "v"}) {
      Case c = s.make(head_of(s, small_or_large(100, 1000)));
      const std::int64_t last = sizes_of(c).T - 1;
      change(c[large], [&](double x, auto t, auto) { return t == last ? 1e4 * x : x; });
      change(c["do"], [&](double x, auto t, auto) { return t == last ? 0 : x; });
      c = s.run(c);
      const Truth truth(c);
      for (const std::string name : {"o", "dq", "dk", "dv"}) {
        CHECK_MESSAGE(error_in_tokens(c, truth, name, 0, last) <= bound_for(s), name,
                      " with a large ", std::string(large), " on ", s.backend.name);
      }
    }
  }
}

/// Checks the last quarter of dq, where the sums are longest, split and in one sweep.
void check_late_dq(const Subject& s, const Case& inputs) {
  const Truth truth(inputs);
  const std::int64_t T = sizes_of(inputs).T;
  for (const bool split : {false, true}) {
    if (split && (s.backend.is_parallel() || s.backend.is_by_token())) continue;
    const Case c = s.run(inputs, {.split_sequences = split});
    CHECK((c.origin.find("split in") != std::string::npos) == split);
    CHECK_MESSAGE(error_in_tokens(c, truth, "dq", T - T / 4, T) <= bound_for(s), describe(c),
                  " on ", s.backend.name, ", split: ", split);
  }
}

TEST_CASE("Based's dq does not drift where the values have a mean") {
  for (const Subject& s : in_16_bits()) {
    const int T = small_or_large(s.backend.is_parallel() ? 384 : 768, 32'768);
    Case c = s.make(head_of(s, T, small_or_large(16, 72)));
    add(c["v"], 2);
    check_late_dq(s, c);
  }
}

// A key that repeats is rounded the same way each time, so its errors add up and do not average
// out.
TEST_CASE("nor where that mean changes, and the keys come from a small vocabulary") {
  constexpr std::int64_t kWords = 16;
  for (const Subject& s : in_16_bits()) {
    Case c = s.make(head_of(s, small_or_large(s.backend.is_parallel() ? 384 : 768, 32'768)));
    const std::int64_t T = sizes_of(c).T;
    const Tensor words = c["k"];
    change(c["k"], [&](double, auto t, auto i) { return words[t % kWords * 16 + i]; });
    change(c["v"], [&](double x, auto t, auto) { return x + (t < T / 3 ? -1 : 3); });
    check_late_dq(s, c);
  }
}

/// The chunked form, on each rung and in each type.
std::vector<Subject> chunked() {
  std::vector<Subject> found;
  for (const Subject& s : in_16_bits()) {
    if (!s.backend.is_by_token() && !s.backend.is_parallel()) found.push_back(s);
  }
  return found;
}

/// Multiplies one row of k, which is a token if there is one head.
void lengthen_key(Case& c, std::int64_t row, double factor) {
  change(c["k"], [&](double x, auto at, auto) { return at == row ? factor * x : x; });
}

// Its features cancel for a query that is nearly at right angles to it. The smaller factors lie on
// both sides of the threshold of the float64 fallback.
TEST_CASE("one of Based's keys may be far longer than the rest") {
  for (const Subject& s : chunked()) {
    for (const double factor : {20, 30, 100, 1000, 10'000}) {
      INFO("a first key ", factor, " times as long");
      Case c = s.make(head_of(s, 256));
      lengthen_key(c, 0, factor);
      check_all_results(s, c);
    }
  }
}

TEST_CASE("also with states, z, odd sizes and two slices, split or not") {
  for (const Subject& s : chunked()) {
    Recipe recipe = head_of(s, 781, 67);
    recipe.sizes.K = 13;
    recipe.states = recipe.extras = true;
    Case c = s.make(recipe);
    lengthen_key(c, 300, 300);
    multiply(c["dz"], 0x1p-14);  // Or these two would hide the errors of what comes through o.
    multiply(c["dht"], 0x1p-14);
    check_all_results(s, c);
    check_all_results(s, without(Pass::backward, c), {.state_in_place = true});
    check_all_results(s, c, {.split_sequences = false});
  }
}

TEST_CASE("Based's keys may share a large part that no query sees, with or without the norm") {
  for (const Subject& s : chunked()) {
    for (const bool use_norm : {true, false}) {
      Recipe recipe = head_of(s, 200);
      recipe.settings.use_norm = use_norm;
      Case c = s.make(recipe);
      const Tensor q = c["q"];
      change(c["q"], [&](double x, auto t, auto i) { return i == 1 ? -q[16 * t] : x; });
      change(c["k"], [](double x, auto, auto i) { return i < 2 ? x + 50 : x; });
      check_all_results(s, c);
    }
  }
}

// No query of the first call reads that key from the state.
TEST_CASE("a long key at the end of one call of Based is right for the next call") {
  for (const Subject& s : chunked()) {
    Recipe recipe = head_of(s, 100);
    recipe.states = true;
    Case first = s.make(recipe);
    lengthen_key(first, 99, 100);
    recipe.seed += 1;
    Case second = s.make(recipe);
    second.tensors.erase("dht");

    Case exact_first = first;
    run_reference(exact_first);
    second["h0"] = exact_first["ht"];
    const Truth truth(second);
    second["h0"] = s.run(without(Pass::backward, first))["ht"];
    second = s.run(second);
    for (const std::string name : {"o", "dq"}) {
      CHECK_MESSAGE(truth.error_of(name, second[name]) <= bound_for(s), name, " on ",
                    s.backend.name);
    }

    first["dht"] = second["dh0"];
    const Truth first_truth(first);
    first = s.run(first);
    for (const std::string name : {"dk", "dv"}) {
      CHECK_MESSAGE(error_in_tokens(first, first_truth, name, 99, 100) <= bound_for(s), name,
                    " on ", s.backend.name);
    }
  }
}

// The fallback would give other bits, and takes far longer.
TEST_CASE("a long key sends only its own sequence and head to the fallback") {
  constexpr std::int64_t kHeads = 2;
  for (const Subject& s : chunked()) {
    Recipe recipe = head_of(s, 1);
    recipe.sizes.H = recipe.sizes.HV = kHeads;
    Case c = s.make(packed(recipe, {0, 70, 70, 200}));
    const Case ordinary = s.run(c);
    lengthen_key(c, 70 * kHeads + 1, 1000);
    check_all_results(s, c);
    c = s.run(c);
    for (const char* name : {"o", "dq", "dk", "dv"}) {
      const auto part = [&](const Case& of, int axis, std::int64_t end) {
        return Tensor(slice(of[name].view(), axis, 0, end));
      };
      CHECK((part(c, 1, 70) == part(ordinary, 1, 70)));
      CHECK((part(c, 2, 1) == part(ordinary, 2, 1)));
    }
  }
}

TEST_CASE("the fallback leaves the bits of the outputs before a long key as they were") {
  for (const Subject& s : chunked()) {
    Recipe recipe = head_of(s, 200);
    recipe.states = true;
    Case c = without(Pass::backward, s.make(recipe));
    const Case ordinary = s.run(c, kBitForBit);
    lengthen_key(c, 100, 1000);
    check_all_results(s, c, kBitForBit);
    c = s.run(c, kBitForBit);
    const auto before = [](const Case& of) { return Tensor(slice(of["o"].view(), 1, 0, 100)); };
    CHECK((before(c) == before(ordinary)));
  }
}

// The tensor cores round the features that go into ht. The fallback's ht is right to 1e-7.
TEST_CASE("ordinary inputs and a large channel do not take Based's fallback") {
  for (const Subject& s : chunked()) {
    for (const double mean : {0, 20}) {
      Recipe recipe = head_of(s, small_or_large(300, 8192));
      recipe.states = true;
      Case c = without(Pass::backward, s.make(recipe));
      change(c["k"], [&](double x, auto, auto channel) { return channel == 3 ? x + mean : x; });
      c = s.run(c);
      CHECK_MESSAGE(Truth(c).error_of("ht", c["ht"]) > 1e-6, "mean ", mean, " on ", s.backend.name);
    }
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
