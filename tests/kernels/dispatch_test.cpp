// The choice among the kernels, and the paths that only some sizes and options reach.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <stdexcept>
#include <vector>

#include "cuda/runtime/dispatch.hpp"
#include "harness/cases/parts.hpp"
#include "harness/gpu/gpu_case.hpp"
#include "tests/support/cuda_call.hpp"
#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

const gpu::Card& card() {
  static const gpu::Card first = gpu::inventory().cards.front();
  return first;
}

/// That the kernels which the library chooses are right, and of this form.
Claim runs_rightly_as(cuda::Form form, Case c) {
  const GpuCase call(c);
  call.run(passes_of(c));
  call.download(c);
  c.origin += " kernel: " + call.plan().kernel;
  if (form != cuda::Form::automatic && call.plan().form != form) {
    return {false, in_full(c) + "  It is not of the expected form.\n"};
  }
  return is_right(c, precision_of(call.plan().rung, c["q"].dtype()));
}

TEST_SUITE_BEGIN("dispatch");

TEST_CASE("16-bit inputs reach tensor cores at any head size, and float32 inputs never do") {
  const auto fastest = platform().backends.front().rung;
  for (const Operator& op : operators()) {
    for (const std::int64_t size : {8, 60, 64, 128, 256}) {
      INFO(op.name, " at head size ", size);
      const Sizes sizes{.B = 2,
                        .T = 500,
                        .K = std::min(size, op.kernels.max_K),
                        .V = std::min(size, op.kernels.max_V)};
      CHECK(plan_for(op, sizes, DType::bfloat16).rung == fastest);
      CHECK(plan_for(op, sizes, DType::float16).rung == fastest);
      CHECK(plan_for(op, sizes, DType::float32).rung == cuda::Rung::recurrent);
    }
  }
}

TEST_CASE("the rung goes by the card and the build, and a misfit is explained") {
  using doctest::Contains;
  const auto rung_on = [](const tile::Gpu& gpu, cuda::Rung asked = cuda::Rung::automatic) {
    return kernels::resolve({.rung = asked}, {DType::bfloat16, 1, 512, 0, nullptr, nullptr}, gpu)
        .rung;
  };
  for (const int capability : {80, 86, 89, 90, 100, 120}) {
    CHECK(rung_on({capability, 100}) == cuda::Rung::portable);
  }
  CHECK(rung_on({.capability = 90, .sms = 100, .has_hopper_code = true}) == cuda::Rung::hopper);
  CHECK_THROWS_WITH(rung_on({75, 100}), Contains("sm_80 GPU or later, and this is sm_75"));
  CHECK_THROWS_WITH(rung_on({.capability = 89, .sms = 100, .has_portable_code = false}),
                    Contains("-DCHUNKWISE_GPUS=89"));
  CHECK_THROWS_WITH(rung_on({80, 100}, cuda::Rung::hopper), Contains("an sm_80 GPU can run"));
  CHECK_THROWS_WITH(rung_on({90, 100}, cuda::Rung::hopper), Contains("lacks 90 in CHUNKWISE_GPUS"));
}

TEST_CASE("a decode step runs token by token") {
  for (const Operator& op : operators()) {
    Sizes sizes = op.typical;
    sizes.T = 1;
    CHECK(plan_for(op, sizes, DType::bfloat16).rung == cuda::Rung::recurrent);
  }
}

TEST_CASE("one token goes to the tensor cores if a backward pass follows") {
  const cuda::Options training{.checkpoint_level = cuda::kAutomaticLevel};
  for (const Operator& op : operators()) {
    if (!op.has_state()) continue;
    Sizes sizes = op.typical;
    sizes.B = sizes.T = sizes.H = 1;
    sizes.HV = 1;
    CHECK(plan_for(op, sizes, DType::bfloat16, training).form == cuda::Form::chunked);
  }
}

TEST_CASE("the automatic choice is right for decode steps, dense and packed, and for prefill") {
  Recipe steps = one_head(1);
  steps.sizes.B = 3;
  for (const Operator& op : operators()) {
    for (Recipe recipe : {steps, packed(steps, {0, 1, 1, 2, 3}), one_head(9)}) {
      recipe.sizes.K = op.typical.K;
      recipe.sizes.V = small_or_large(32, 128);
      CHECK(runs_rightly_as(cuda::Form::automatic, generate(op, recipe)));
    }
  }
}

TEST_CASE("a prompt among packed decode steps goes to the tensor cores, and all are right") {
  std::vector<std::int64_t> offsets{0, 1, 2, 36, 37};
  offsets.resize(40, offsets.back());  // Empty sequences, so that T is at most N.
  for (const Operator& op : operators()) {
    if (!op.has_state()) continue;
    Recipe recipe = packed(one_head(1), offsets);
    recipe.sizes.K = recipe.sizes.V = 16;
    const Case c = without(Pass::backward, generate(op, recipe));
    CHECK(GpuCase(c).plan().kernel.ends_with("short sequences in float32"));
    CHECK(runs_rightly_as(cuda::Form::chunked, c));
  }
}

TEST_CASE("with splitting off, the rung does not depend on the length") {
  const cuda::Options options{.split_sequences = false};
  for (const Operator& op : operators()) {
    Sizes step = op.typical;
    step.T = 1;
    CHECK(plan_for(op, step, DType::bfloat16, options).rung ==
          plan_for(op, op.typical, DType::bfloat16, options).rung);
  }
}

TEST_CASE("a forced rung runs, or the call throws") {
  for (const Subject& s : subjects_in_every_type()) {
    CHECK(plan_for(s.op, s.op.typical, s.backend.dtype, s.cuda_options()).rung == s.backend.rung);
    if (s.backend.is_by_token()) continue;
    CHECK_THROWS_AS(plan_for(s.op, s.op.typical, DType::float32, s.cuda_options()),
                    std::invalid_argument);
  }
}

TEST_CASE("a forced form runs, or the call throws") {
  using enum cuda::Form;
  for (const Operator& op : operators()) {
    INFO(op.name);
    const auto form_of = [&](cuda::Form form, DType dtype) {
      return plan_for(op, op.typical, dtype, {.form = form}).form;
    };
    CHECK(form_of(automatic, DType::bfloat16) == chunked);
    CHECK(form_of(recurrent, DType::bfloat16) == recurrent);
    for (const cuda::Form form : {chunked, parallel}) {
      CHECK_THROWS_AS(form_of(form, DType::float32), std::invalid_argument);
      if (form == chunked || op.kernels.has_parallel_form) {
        CHECK(form_of(form, DType::bfloat16) == form);
      } else {
        CHECK_THROWS_AS(form_of(form, DType::bfloat16), std::invalid_argument);
      }
    }
  }
}

TEST_CASE("the parallel form refuses each state") {
  constexpr std::array kStates{"h0", "ht", "dht", "dh0"};
  for (const Operator& op : operators()) {
    if (!op.has_state()) continue;
    for (const std::string_view kept : kStates) {
      Case c = generate(op, {.sizes = {.T = 20, .K = 16, .V = 16}, .states = true});
      for (const char* state : kStates) {
        if (state != kept) c.tensors.erase(state);
      }
      INFO(op.name, " with ", kept);
      CHECK_THROWS_AS(GpuCase(c, {.form = cuda::Form::parallel}), std::invalid_argument);
    }
  }
}

TEST_CASE(
    "keys too long for the chunked form go to the parallel form, or with a state token by token") {
  for (const Operator& op : operators()) {
    const Kernels& kernels = op.kernels;
    if (kernels.max_chunked_K == kernels.max_K) continue;
    for (const std::int64_t K : {kernels.max_chunked_K + 1, kernels.max_K}) {
      Recipe recipe{.sizes = {.T = small_or_large(70, 200), .K = K, .V = 40}, .extras = true};
      CHECK(runs_rightly_as(cuda::Form::parallel, generate(op, recipe)));
      CHECK_THROWS_AS(plan_for(op, recipe.sizes, recipe.dtype, {.form = cuda::Form::chunked}),
                      std::invalid_argument);

      recipe.states = true;
      recipe.sizes.T = small_or_large(10, 70);
      recipe.sizes.V = small_or_large(3, 256);
      const Case c = generate(op, recipe);
      CHECK(runs_rightly_as(cuda::Form::recurrent, c));
      for (const cuda::Rung rung : {cuda::Rung::portable, cuda::Rung::hopper}) {
        CHECK_THROWS_AS(GpuCase(c, {.rung = rung}), std::invalid_argument);
      }
    }
  }
}

TEST_CASE("checkpoint level 0 is right too") {
  Turns turns;
  for (const Recipe& recipe : {ordinary(64, 64), ordinary(128, 128), ordinary(256, 256),
                               packed(ordinary(60, 100), {0, 9, 9, 80})}) {
    for (const Subject& s : turns.next()) {
      if (!s.op.kernels.saves_states) continue;
      // The token-by-token rung keeps nothing at either level, so a few tokens show that much.
      Recipe brief = recipe;
      brief.sizes.T = 3;
      if (!brief.offsets.empty()) brief.offsets = {0, 1, 1, 3};
      CHECK(s.gets_right(s.is_costly() ? brief : recipe, {.checkpoint_level = 0}));
    }
  }
}

TEST_CASE("IPLR's backward pass is right from the U that the automatic level keeps") {
  for (const Subject& s : subjects_in_every_type()) {
    if (s.op.name != "iplr" || s.backend.is_by_token()) continue;
    for (const Recipe& recipe : {ordinary(), packed(ordinary(60, 100), {0, 9, 150})}) {
      const How how{.checkpoint_level = cuda::kAutomaticLevel};
      CHECK(CudaCall(s.make(recipe), s.cuda_options(how)).plan.saved > 0);
      CHECK(s.gets_right(recipe, how));
    }
  }
}

TEST_CASE("PaTH's backward pass is right from what the automatic level keeps, and leaves it so") {
  const How automatic{.checkpoint_level = cuda::kAutomaticLevel};
  for (const Subject& s : subjects_with("k_cache")) {
    if (s.backend.is_by_token()) continue;
    for (const Recipe& recipe : {one_head(600), packed(ordinary(60, 100), {0, 9, 150})}) {
      CudaCall call(s.make(recipe), s.cuda_options(automatic));
      CHECK(call.plan.saved > CudaCall(s.make(recipe), s.cuda_options()).plan.saved);
      const auto saved = [&] {
        std::vector<std::byte> bytes(call.plan.saved);
        gpu::copy(call.resources.at(Pass::forward).saved.data, bytes.data(), bytes.size(),
                  call.stream.get());
        return bytes;
      };
      call.launch(Pass::forward);
      const std::vector<std::byte> before = saved();
      call.launch(Pass::backward);
      CHECK(is_right(call.collect(), s.precision()));
      CHECK((saved() == before));
    }
  }
}

TEST_CASE("a result is right however many blocks add their parts to it") {
  const std::int64_t T = small_or_large(70, 3000);
  const ByName<std::vector<Sizes>> sizes_of{
      {"gated_delta_rule",
       {{.T = T, .H = 2, .HV = 8, .K = 16, .V = 16},
        {.T = T, .H = 1, .HV = 5, .K = 16, .V = 16},
        {.T = T, .H = 1, .HV = 2, .K = 136, .V = 192}}},
      {"simple_gla",
       {{.T = T, .H = 2, .HV = 16, .K = 16, .V = 16},
        {.T = T, .H = 1, .HV = 3, .K = 136, .V = 72}}},
      {"retention", {{.T = T, .H = 2, .HV = 2, .K = 264, .V = 264}}}};
  for (const Subject& s : subjects_in_every_type()) {
    if (s.backend.rung != cuda::Rung::hopper || !sizes_of.contains(s.op.name)) continue;
    for (const Sizes& sizes : sizes_of.at(s.op.name)) CHECK(s.gets_right({.sizes = sizes}));
  }
}

TEST_CASE("more heads than multiprocessors are right, and each is exactly as it is alone") {
  Turns turns;
  for (const std::int64_t size : {64, 128, 256}) {
    for (const Subject& s : turns.next()) {
      Recipe recipe = s.fit(ordinary(size, size));
      recipe.sizes.T = s.is_costly() ? 2 : small_or_large(20, 70);
      recipe.sizes.B = card().multiprocessors / recipe.sizes.HV + 1;
      recipe.states = false;
      const Case c = s.run(s.make(recipe), kBitForBit);
      CHECK(is_right(c, s.precision()));
      const Case last = take_sequence(c, recipe.sizes.B - 1);
      CHECK(is_exactly(last, s.run(last, kBitForBit)));
    }
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
