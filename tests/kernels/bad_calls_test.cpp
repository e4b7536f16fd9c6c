// What the kernels do with a call that is wrong.
#include <doctest/doctest.h>

#include <limits>

#include "harness/gpu/gpu_case.hpp"
#include "tests/support/cuda_call.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

using Offsets = std::vector<std::int64_t>;

/// That the pass is refused, and leaves each result as it was.
Claim is_refused_unwritten(CudaCall& call, Pass pass, const std::string& words) {
  const Case before = call.collect();
  const Claim refused = is_refused([&] { call.launch(pass); }, words);
  if (call.collect().tensors != before.tensors) return {false, in_full(before) + "it wrote"};
  return {refused.holds, in_full(before) + refused.evidence};
}

/// Offsets for T tokens that break each rule. The last cover more chunks than valid ones could.
std::vector<Offsets> bad_offsets(std::int64_t T) {
  constexpr std::int64_t kMost = std::numeric_limits<std::int32_t>::max();
  return {{0, T + 1},
          {0, -5, 3 * T / 10},
          {-1, T},
          {3 * T / 4, T / 2, T},
          {0, 2 * T / 5, T / 10, T / 4},
          {0, kMost, T},
          {-kMost, T / 10, kMost},
          {0, T, 0, T, 0, T}};
}

/// That the recipe's offsets make every result NaN. The results start as zeros, since the NaN that
/// they usually start as would pass unwritten. It throws if a guard around any buffer is touched.
Claim gives_only_nan(const Subject& s, const Recipe& recipe, const How& how = {}) {
  const Case c = s.make(recipe);
  CudaCall call(c, s.cuda_options(how), {.layout = how.layout});
  for (const TensorSpec& spec : results_of(c)) {
    call.staged.overwrite(spec.name, zeros(c[spec.name].dtype(), c[spec.name].shape()));
  }
  for (const Pass pass : {Pass::forward, Pass::backward}) call.launch(pass);
  return is_all_nan(call.collect());
}

TEST_SUITE_BEGIN("bad_calls");

TEST_CASE("a workspace that is too small is refused before anything is written") {
  for (const Subject& s : subjects()) {
    // Misaligned tensors and a long sequence each call for workspace.
    CudaCall call(s.make(one_head(1100)), s.cuda_options(), {.layout = Layout::misaligned});
    for (const Pass pass : {Pass::forward, Pass::backward}) {
      std::size_t& bytes = call.resources[pass].workspace.bytes;
      if (bytes == 0) continue;
      --bytes;
      CHECK(is_refused_unwritten(call, pass, "workspace"));
    }
  }
}

TEST_CASE("a workspace that is null or misaligned is refused before anything is written") {
  for (const Subject& s : subjects()) {
    CudaCall call(s.make(one_head(200)), s.cuda_options(), {.layout = Layout::misaligned});
    if (!s.backend.is_by_token()) REQUIRE(call.plan.backward_workspace > 0);
    if (call.plan.backward_workspace == 0) continue;
    void*& data = call.resources[Pass::backward].workspace.data;
    data = static_cast<std::byte*>(data) + 16;
    CHECK(is_refused_unwritten(call, Pass::backward, "workspace: expected a pointer aligned"));
    data = nullptr;
    CHECK(is_refused_unwritten(call, Pass::backward, "null"));
  }
}

TEST_CASE("too little room for the saved states is refused before anything is written") {
  for (const Subject& s : subjects()) {
    CudaCall call(s.make(one_head(200)), s.cuda_options({.checkpoint_level = 0}));
    if (!s.backend.is_by_token())
      CHECK((call.plan.saved > 0) == (s.op.kernels.saves_states || s.op.kernels.saves_output));
    if (call.plan.saved == 0) continue;
    for (const Pass pass : {Pass::forward, Pass::backward}) {
      --call.resources[pass].saved.bytes;
      CHECK(is_refused_unwritten(call, pass, "saved"));
    }
  }
}

TEST_CASE("a tensor of the wrong shape, device or type is refused by name") {
  for (const Subject& s : subjects()) {
    CudaCall call(s.make(one_head(20)), s.cuda_options());
    --call.staged.call().views.at("o").shape[1];
    CHECK(is_refused_unwritten(call, Pass::forward, "o:"));
    call.staged.call().views.at("dv").device = Device::cpu;
    CHECK(is_refused_unwritten(call, Pass::backward, "dv:"));
    call.staged.call().views.at("q").dtype = DType::float64;
    CHECK(is_refused_unwritten(call, Pass::forward, "q:"));
  }
}

TEST_CASE("a head size or a checkpoint level past its limit is refused") {
  for (const Operator& op : operators()) {
    const std::int64_t K = op.kernels.max_K;
    const std::int64_t V = op.kernels.max_V;
    CHECK_NOTHROW(plan_for(op, {.K = K, .V = V}, DType::bfloat16));
    CHECK(is_refused([&] { plan_for(op, {.K = K + 1}, DType::bfloat16); }, concat(K + 1)));
    CHECK(is_refused([&] { plan_for(op, {.V = V + 1}, DType::bfloat16); }, concat(V + 1)));
    CHECK(is_refused([&] { plan_for(op, op.typical, DType::bfloat16, {.checkpoint_level = 2}); },
                     "checkpoint_level"));
  }
}

TEST_CASE("bad offsets never lead out of bounds, and make every result NaN") {
  for (const Subject& s : subjects_in_every_type()) {
    // The token-by-token rung works in windows of 16 tokens, and the others in chunks of 64.
    const std::int64_t T = s.is_costly() ? 40 : 200;
    Recipe head = one_head(0);
    if (s.is_costly()) head.sizes.V = 40;
    constexpr std::int64_t kFar = std::int64_t{1} << 40;
    Recipe wide = packed(head, {0, kFar, -kFar, 9}, s.is_costly() ? 4 : 70);
    wide.extras = true;
    wide.offset_dtype = DType::int64;
    CHECK(gives_only_nan(s, wide, {.layout = Layout::misaligned, .checkpoint_level = 0}));

    if (!s.backend.is_main) continue;
    for (const Offsets& offsets : bad_offsets(T)) {
      CHECK(gives_only_nan(s, packed(head, offsets, T)));
    }
    if (platform().is_slow) continue;
    CHECK(gives_only_nan(s, packed(one_head(0), {0, 3000, 0, 3000, -7, 9000}, 3000)));
  }
}

TEST_CASE("bad offsets never go unnoticed in a decode step, an empty call or a long list") {
  Offsets many(300);  // More than the threads of the block that checks them.
  many[290] = 1;
  const Recipe heads = ordinary(8, 8);
  for (const Subject& s : subjects()) {
    CHECK(gives_only_nan(s, packed(heads, {0, 2, 1, 3}, 3)));
    CHECK(gives_only_nan(s, packed(heads, {0, 1}, 0)));
    CHECK(gives_only_nan(s, packed(heads, {4}, 3)));
    if (!platform().is_slow || s.op.name == "retention") {
      CHECK(gives_only_nan(s, packed(heads, many, 1)));
    }
  }
}

TEST_CASE("validate_offsets refuses bad offsets, and only those") {
  for (const DType dtype : {DType::int32, DType::int64}) {
    const auto validate = [&](const Offsets& offsets) {
      Recipe recipe = packed({}, offsets, 200);
      recipe.offset_dtype = dtype;
      Staged staged(generate(operators().front(), recipe), Device::cuda, {});
      cuda::validate_offsets(staged.call()["cu_seqlens"], 200);
    };
    for (const Offsets& good : {Offsets{0, 200}, {0, 0, 5, 5, 150}, {0, 0}, {150, 170}, {200}}) {
      CHECK_NOTHROW(validate(good));
    }
    for (const Offsets& bad : bad_offsets(200)) {
      CHECK_MESSAGE(is_refused([&] { validate(bad); }, "cu_seqlens"), bracketed(bad));
    }
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
