// PaTH's decode step. It stands in for the state that the other operators hand from call to call.
#include <doctest/doctest.h>

#include <cmath>
#include <utility>

#include "harness/cases/parts.hpp"
#include "harness/judge/truth.hpp"
#include "tests/support/decoder.hpp"

namespace chunkwise::tests {
namespace {

std::vector<Subject> decoders() { return subjects_with("k_cache"); }

std::vector<Subject> decoders_in_every_type() {
  std::vector<Subject> found;
  for (const Subject& s : subjects_in_every_type()) {
    if (s.op.find("k_cache")) found.push_back(s);
  }
  return found;
}

/// A thousand, but for the host double.
std::int64_t many_steps(const Subject& s) {
  return s.backend.reference ? 1000 : small_or_large(6, 1000);
}

/// With reflections and a faint gate, the first key still matters at the last step.
Recipe long_memory(const Sizes& sizes, bool gated = true) {
  return {.sizes = sizes, .regime = {.beta = {1.9, 2}, .gate = Gate::faint}, .gated = gated};
}

/// One key head for two query heads, or on a GPU twice that.
Sizes grouped(std::int64_t B, std::int64_t T) {
  if (platform().is_slow) return {.B = B, .T = T, .H = 1, .HV = 2, .K = 32, .V = 16};
  return {.B = B, .T = T, .H = 2, .HV = 4, .K = 128, .V = 64};
}

TEST_SUITE_BEGIN("decode");

TEST_CASE("prefill and then 1,000 decode steps equals the whole, with and without the gate") {
  for (const bool gated : {false, true}) {
    for (const Subject& s : decoders()) {
      const Prompts prompts{.first = s.is_costly() ? 10 : 70};
      const Recipe recipe = long_memory(grouped(1, prompts.first + many_steps(s)), gated);
      CHECK(Decoder(s, recipe, prompts).decodes_rightly());
    }
  }
}

// In 16 bits they would be off by percents after a thousand steps, and by 1e-3 after one.
TEST_CASE("the caches keep the precision of float32 in every type") {
  for (const Subject& s : decoders_in_every_type()) {
    const Sizes sizes{.T = many_steps(s), .K = 16, .V = 8};
    Decoder decoder(s, long_memory(sizes), {.first = 0});
    CHECK(decoder.decodes_rightly());
    Case c = decoder.collect();
    c.op = &s.op;
    const Truth truth(c);
    for (const char* name : {"k_cache", "g_cache"}) {
      CHECK_MESSAGE(truth.error_of(name, c[name]) <= 1e-5, name, " of\n", in_full(c));
    }
  }
}

TEST_CASE("the sequences of a step may differ in length, from empty to full") {
  for (const DType dtype : {DType::int32, DType::int64}) {
    for (const Subject& s : decoders()) {
      const Prompts prompts{.first = 0, .stagger = s.is_costly() ? 5 : small_or_large(33, 700)};
      Recipe recipe = long_memory(grouped(3, prompts.of(2) + 3));
      recipe.offset_dtype = dtype;
      CHECK(Decoder(s, recipe, prompts).decodes_rightly());
    }
  }
}

TEST_CASE("a step takes any head size, scale, gate and strides") {
  using HeadSizes = std::vector<std::pair<std::int64_t, std::int64_t>>;
  for (const auto& [K, V] : HeadSizes{{1, 1}, {60, 100}, {64, 64}, {128, 128}}) {
    for (const Layout layout : {Layout::gapped, Layout::misaligned}) {
      const Prompts prompts{.first = small_or_large(3, 130)};
      const Recipe recipe{
          .sizes = {.B = 2, .T = prompts.first + 2, .H = 2, .HV = 6, .K = K, .V = V},
          .settings = {.scale = 0.2},
          .regime = {.gate = layout == Layout::gapped ? Gate::spike : Gate::strong}};
      for (const Subject& s : decoders()) {
        CHECK(Decoder(s, recipe, prompts, layout).decodes_rightly());
      }
    }
  }
}

TEST_CASE("the reference refuses a bad length, and the GPU gives that sequence alone NaN") {
  constexpr std::int64_t L = 9;
  for (const std::int64_t length : {std::int64_t{-1}, L, std::int64_t{1} << 40}) {
    for (const Subject& s : decoders()) {
      Recipe recipe = long_memory(grouped(3, L));
      recipe.offset_dtype = length > L ? DType::int64 : DType::int32;
      Decoder decoder(s, recipe, {.first = L - 1});
      decoder.misreport(1, length);
      const Case before = decoder.collect();
      const auto step = [&] { decoder.launch(decoder.args(0)); };
      INFO(in_full(before), "  at a length of ", length);

      if (s.backend.reference) {
        CHECK(is_refused(step, "lengths[1]: expected a length from 0 to L - 1 = 8"));
        CHECK(bool{decoder.collect().tensors == before.tensors});
        continue;
      }
      step();
      CHECK(decoder.has_decoded(0));
      CHECK(decoder.has_decoded(2));
      const Case after = take_sequence(decoder.collect(), 1);
      for (const char* name : {"k_cache", "v_cache", "g_cache"}) {
        CHECK_MESSAGE(bool{after[name] == take_sequence(before, 1)[name]}, name);
      }
      const Tensor o(slice(after["o"].view(), 1, L - 1, L));
      for (std::int64_t i = 0; i < o.size(); ++i) CHECK(std::isnan(o[i]));
    }
  }
}

TEST_CASE("a bad step is refused before anything is written") {
  for (const Subject& s : decoders()) {
    Decoder decoder(s, long_memory(grouped(2, 9)), {.first = 8});
    const Case before = decoder.collect();
    PathDecodeArgs args = decoder.args(0);
    --args.v_cache.shape[1];
    CHECK(is_refused([&] { decoder.launch(args); }, "v_cache:"));
    if (std::size_t& bytes = decoder.resources().workspace.bytes; bytes > 0) {
      --bytes;
      CHECK(is_refused([&] { decoder.launch(decoder.args(0)); }, "workspace"));
    }
    CHECK_MESSAGE(bool{decoder.collect().tensors == before.tensors}, in_full(before));
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
