// What the outcome of verify::test() says: of each check, of each cause, and of what never ran.
#include <doctest/doctest.h>

#include <algorithm>

#include "harness/cases/padding.hpp"
#include "tests/harness/kernels.hpp"
#include "tests/harness/scratch.hpp"

namespace chunkwise::tests {
namespace {

using verify::Outcome, verify::Status;

verify::Options only(std::vector<std::string> checks, const char* suite = "quick") {
  return {
      .suite = suite, .K = 8, .V = 8, .backward = false, .save_in = "", .only = std::move(checks)};
}

Outcome test(const verify::Kernel& kernel, const verify::Options& options) {
  return verify::test("gated_delta_rule", kernel, options);
}

verify::Check check_named(const Outcome& outcome, const std::string& name) {
  const auto found = std::ranges::find(outcome.checks, name, &verify::Check::name);
  REQUIRE(found != outcome.checks.end());
  return *found;
}

/// A sound kernel, but for what it first does to its copy of the inputs.
verify::Kernel misreading(const std::function<void(Case&)>& change) {
  return on_copy([=](Case c) {
    change(c);
    return soundly(c);
  });
}

/// A sound kernel that leaves ones in the padding, after multiplying o by a factor.
verify::Kernel sloppy(double factor) {
  return on_copy([=](Case c) {
    c = soundly(c);
    multiply(c["o"], factor, 0, c["o"].size() / 2);
    fill_padding(c, *c.op->find("o"), 1);
    return c;
  });
}

TEST_SUITE_BEGIN("outcome");

TEST_CASE_FIXTURE(Scratch, "a test goes on after a failure, and groups the failures by cause") {
  const auto three_faults = [](const verify::Call& call) {
    const std::int64_t T = call.input("q").shape[1];
    if (call.input("cu_seqlens")) throw verify::Declined("no packing");
    if (T == 15 || T == 17) throw std::runtime_error(concat("odd length ", T, "\nat line 3"));
    return toy(call.input("v").shape[2] > 2 ? Fault::heads_by_modulo : Fault::mask_after_exp)(call);
  };
  verify::Options options = only({"length_1?", "gate_s*", "packed", "grouped_heads", "scale"});
  options.save_in = folder;
  const Outcome outcome = test(three_faults, options);
  INFO(outcome.text);
  REQUIRE(outcome.causes.size() == 3);
  CHECK(outcome.causes[0].status == Status::error);
  CHECK(outcome.causes[0].checks == std::vector<std::string>{"length_15", "length_17"});
  CHECK(says(outcome.causes[0].text, "\n  at line 3\n"));
  CHECK(outcome.causes[1].status == Status::wrong);
  CHECK(outcome.causes[1].reason == "o is not finite");
  CHECK(outcome.causes[1].checks.size() == 3);
  CHECK(outcome.causes[2].status == Status::contract);
  CHECK(says(outcome.causes[2].reason, "h mod H"));
  for (const verify::Cause& cause : outcome.causes) CHECK(std::filesystem::exists(cause.saved));
  CHECK(outcome.failed == "length_15");
  CHECK(outcome.saved == outcome.causes[0].saved);
  CHECK(check_named(outcome, "packed").reason == "no packing");
  CHECK(check_named(outcome, "scale").results.at("ht").verdict == verify::Verdict::pass);
  CHECK(
      says(outcome.text, "6 failed (3 wrong, 2 by an error, 1 by contract), 1 passed, 1 declined"));

  options.max_failures = 2;
  const Outcome early = test(three_faults, options);
  CHECK(early.causes.size() == 1);
  CHECK(check_named(early, "scale").reason == "`max_failures` was reached");
}

TEST_CASE("each check and tensor that is not tested has its reason") {
  verify::Options options = only({"length_*"});
  options.states = options.strided = false;
  options.skip = {"length_1?*"};
  const Outcome outcome = test(toy(Fault::none), options);
  CHECK((outcome && outcome.passed == 4));
  for (const auto& [name, reason] : {std::pair("length_15", "`skip` names it"),
                                     {"ordinary", "`only` does not name it"},
                                     {"cut_equals_whole_9", "`states` is off"},
                                     {"small_gradients", "`backward` is off"},
                                     {"strided_equals_dense_9", "`strided` is off"},
                                     {"k60", "`K` or `V` is given"}}) {
    CHECK(check_named(outcome, name).status == Status::untested);
    CHECK(check_named(outcome, name).reason == reason);
  }
  CHECK(says(outcome.text, "never tested: dh0, dht, h0 and ht, because `states` is off"));
  CHECK(outcome.untested.at("dq") == "`backward` is off");
  CHECK(outcome.untested.contains("cu_seqlens"));
  CHECK_FALSE(outcome.untested.contains("o"));

  CHECK(is_refused([] { test(toy(Fault::none), only({"lenght_1"})); }, "only: expected"));
  options.max_failures = 0;
  CHECK(is_refused([&] { test(toy(Fault::none), options); }, "max_failures: expected"));
}

TEST_CASE(
    "padding, grouping and a grid's limit are differences of contract, unless more is wrong") {
  const auto status = [](const verify::Kernel& kernel, const char* check) {
    verify::Options options = only({check}, "hard");
    options.K = options.V = 2;
    const Outcome outcome = test(kernel, options);
    CHECK_FALSE(outcome);
    return check_named(outcome, check).status;
  };
  const auto refusing = [](bool (*is_refused)(const Case&)) {
    return misreading([=](const Case& c) {
      if (is_refused(c)) throw std::runtime_error("invalid argument");
    });
  };
  const verify::Kernel capped = refusing([](const Case& c) { return sequence_count(c) > 1000; });
  const verify::Kernel broken = refusing([](const Case&) { return true; });
  CHECK(status(sloppy(1), "packed_with_padding") == Status::contract);
  CHECK(status(sloppy(2), "packed_with_padding") == Status::wrong);
  CHECK(status(refusing(has_padding), "packed_with_padding") == Status::contract);
  CHECK(status(broken, "packed_with_padding") == Status::error);
  const auto is_grouped = [](const Case& c) { return sizes_of(c).HV > sizes_of(c).H; };
  const verify::Kernel stray = [](const verify::Call& call) {
    if (has_padding(case_of(call))) core::store(DType::bfloat16, call.result("o").data, -1, 0);
    return toy(Fault::none)(call);
  };
  CHECK(status(stray, "packed_with_padding") == Status::error);
  CHECK(status(refusing(is_grouped), "grouped_heads") == Status::contract);
  CHECK(status(capped, "65536_heads") == Status::contract);
  CHECK(status(capped, "65536_heads_packed") == Status::contract);
  CHECK(status(broken, "65536_heads") == Status::error);
}

TEST_CASE("a convention is a fault if an earlier check passed under ours") {
  const verify::Options options = only({"ordinary", "length_1"});
  const Outcome always = test(misreading([](Case& c) { c.tensors.erase("h0"); }), options);
  const Outcome at_times = test(toy(Fault::step_forgets_state), options);
  CHECK(says(at_times.text, "WRONG: the results match if the initial state h0 is ignored"));
  CHECK(says(always.text, "CONTRACT: the results match if the initial state h0 is ignored"));
}

TEST_CASE("a coarser precision is not blamed once a check has passed at the claimed one") {
  const auto text_if_coarse_up_to = [](std::int64_t T) {
    verify::Options options = only({"ordinary", "length_65"});
    options.dtype = DType::float32;
    const auto compute = [=](Case c) {
      run_reference(c, sound_at(sizes_of(c).T <= T ? DType::float16 : DType::float32));
      return c;
    };
    return test(on_copy(compute), options).text;
  };
  CHECK(says(text_if_coarse_up_to(150), "those of float16 or TF32 arithmetic\n  2 checks"));
  CHECK(says(text_if_coarse_up_to(65), "WRONG: o is too far from the truth"));
}

TEST_CASE_FIXTURE(Scratch, "a shrunk case keeps a large miss, and the original error is shown") {
  // The error grows with the length, so some shorter case fails by next to nothing.
  const verify::Kernel drifting = on_copy([](Case c) {
    c = soundly(c);
    const std::int64_t T = sizes_of(c).T;
    for (std::int64_t t = 0; t < T; ++t) multiply_row(c, "o", 0, t, 0, std::pow(1.001, t * t));
    return c;
  });
  verify::Options options = only({"plain"});
  options.save_in = folder;
  const Outcome outcome = test(drifting, options);
  const verify::Finding original = check_named(outcome, "plain").results.at("o");
  CHECK(original.error > 1e6);
  CHECK(says(outcome.text, scientific(original.error)));
  CHECK(sizes_of(read_case(outcome.saved).contents).T < 75);
  CHECK(verify::judge_file(outcome.saved).results.at("o").error > 1);
}

TEST_CASE_FIXTURE(Scratch, "a clamped beta is not blamed on the scale, which explains one token") {
  const verify::Kernel clamping = misreading([](Case& c) {
    for (std::int64_t i = 0; i < c["beta"].size(); ++i)
      c["beta"].set(i, std::min(c["beta"][i], 1.0));
  });
  verify::Options options = only({"keys_cosine_90_beta_1.99"});
  options.states = false;
  options.save_in = folder;
  const Outcome outcome = test(clamping, options);
  CHECK(says(outcome.text, "shrunk to"));
  CHECK_FALSE(says(outcome.text, "match"));
  CHECK_FALSE(says(verify::judge_file(outcome.saved).text, "match"));
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
