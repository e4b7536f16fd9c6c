// The WY step as a call of its own, against the float64 reference.
#include <doctest/doctest.h>

#include <array>
#include <utility>

#include "tests/support/subject.hpp"
#include "tests/support/wy_call.hpp"

namespace chunkwise::tests {
namespace {

constexpr std::array<std::int64_t, 3> kChunkSizes{16, 32, 64};

/// A ragged last chunk at each chunk size, K != V, and grouped heads where the operator has them.
Recipe dense_for(const Operator& op) {
  const std::int64_t H = small_or_large(op.groups_heads() ? 1 : 2, 2);
  return {.sizes = {.B = small_or_large(1, 2),
                    .T = small_or_large(75, 267),
                    .H = H,
                    .HV = op.groups_heads() ? 2 * H : H,
                    .K = small_or_large(24, 128),
                    .V = small_or_large(40, 64)},
          .regime = {.gate = Gate::weak, .skewed = true}};
}

Claim gives_right_factors(const Operator& op, const Recipe& recipe, std::int64_t C,
                          Layout layout = Layout::dense) {
  return WyCall(generate(op, recipe), C, DType::float32, layout).is_right();
}

TEST_SUITE_BEGIN("wy");

TEST_CASE("the factors are right at each chunk size, dense and packed") {
  for (const Operator* op : wy_operators()) {
    Recipe batch = dense_for(*op);
    batch.sizes.B = 2;
    for (const std::int64_t C : kChunkSizes) {
      CHECK(gives_right_factors(*op, batch, C));
      CHECK(gives_right_factors(*op, packed(batch, {0, 0, 1, 70, 70, 86}, 90), C));
    }
  }
}

TEST_CASE("the inputs may have any type, and the factors that type or float32") {
  for (const Operator* op : wy_operators()) {
    Recipe recipe = dense_for(*op);
    for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
      recipe.dtype = dtype;
      CHECK(WyCall(generate(*op, recipe), 32, dtype).is_right());
    }
    recipe.scalar_dtype = DType::float32;
    CHECK(gives_right_factors(*op, recipe, 32));
  }
}

TEST_CASE("the factors are right at odd and at the largest head sizes, with any strides") {
  for (const Operator* op : wy_operators()) {
    Recipe recipe = dense_for(*op);
    for (const Layout layout : {Layout::heads_first, Layout::gapped, Layout::misaligned}) {
      CHECK(gives_right_factors(*op, recipe, 64, layout));
    }
    for (const auto& [K, V] : {std::pair<std::int64_t, std::int64_t>(1, 1),
                               {129, 7},
                               {op->kernels.max_K, op->kernels.max_V}}) {
      recipe.sizes = {.T = small_or_large(20, 150), .K = K, .V = V};
      CHECK(gives_right_factors(*op, recipe, 64));
    }
  }
}

TEST_CASE("the factors survive correlated keys, harsh gates and normalization") {
  for (const Operator* op : wy_operators()) {
    Recipe recipe = dense_for(*op);
    recipe.settings.use_qk_l2norm = op->has_setting("use_qk_l2norm");
    for (const Gate gate : {Gate::steady, Gate::spike}) {
      recipe.regime = {.keys = Keys::cosine_90, .beta = {0.99, 0.99}, .gate = gate};
      CHECK(gives_right_factors(*op, recipe, 64));
    }
  }
}

TEST_CASE("each factor may be absent") {
  for (const Operator* op : wy_operators()) {
    for (View WyFactors::* const absent : {&WyFactors::t, &WyFactors::w, &WyFactors::u}) {
      WyCall call(generate(*op, dense_for(*op)), 16, DType::float32);
      call.factors().*absent = {};
      CHECK(call.is_right());
    }
  }
}

TEST_CASE("there may be no tokens, or no sequence") {
  for (const Operator* op : wy_operators()) {
    Recipe recipe = dense_for(*op);
    CHECK(gives_right_factors(*op, packed(recipe, {0}, 10), 16));
    recipe.sizes.T = 0;
    CHECK(gives_right_factors(*op, recipe, 16));
  }
}

TEST_CASE("the WY factors are zero before the first offset") {
  for (const Operator* op : wy_operators()) {
    CHECK(gives_right_factors(*op, packed(dense_for(*op), {70, 75, 150}, 160), 16));
  }
}

TEST_CASE("bad offsets never lead the WY step out of bounds, and make its factors NaN") {
  using Offsets = std::vector<std::int64_t>;
  for (const Operator* op : wy_operators()) {
    for (const Offsets& offsets : {Offsets{0, 41}, {-3, 40, 0, 1'000'000}, {0, 40, 0, 40, 0, 40}}) {
      WyCall call(generate(*op, packed(dense_for(*op), offsets, 40)), 16, DType::float32);
      call.zero_factors();
      call.launch();
      for (const auto& factor : call.collect()) CHECK(is_all_nan(factor.second));
    }
  }
}

TEST_CASE("a bad argument of the WY step is refused by name, before anything is written") {
  for (const Operator* op : wy_operators()) {
    const auto check_refused = [&](const auto& spoil, const std::string& words) {
      WyCall call(generate(*op, dense_for(*op)), 32, DType::float32);
      const Tensors before = call.collect();
      spoil(call);
      CHECK(is_refused([&] { call.launch(); }, words));
      CHECK(bool{call.collect() == before});
    };
    check_refused([](WyCall& c) { c.factors().chunk_size = 24; }, "chunk_size: expected 16, 32");
    check_refused([](WyCall& c) { c.factors().chunk_size = 64; }, "t: expected shape");
    check_refused([](WyCall& c) { c.factors().w.dtype = DType::float16; }, "w: expected type");
    check_refused([](WyCall& c) { c.factors().u.device = Device::cpu; }, "u: expected device");
    check_refused([](WyCall& c) { c.call().views.erase("k"); }, "k: expected a tensor");
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
