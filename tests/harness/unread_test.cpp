// What a reading leaves out is named, and a result under an unknown name cannot slip past.
#include <doctest/doctest.h>

#include "harness/diagnosis/diagnosis.hpp"
#include "harness/files/layout.hpp"
#include "tests/harness/scratch.hpp"
#include "tests/harness/sound.hpp"

namespace chunkwise::tests {
namespace {

Case with_states(const Operator& op) {
  return sound_case(
      op,
      {.sizes = {.T = 9, .H = 2, .HV = 4, .K = 3, .V = 5}, .offsets = {0, 4, 9}, .states = true});
}

struct Unread : ScratchFile {
  /// Saves the case with a tensor of zeros under the key "x", and without one of its own.
  const ScratchFile& with_x_for(const Case& c, const std::string& name, const Shape& shape) const {
    return save(c, [&](Contents& file) {
      file.tensors.erase(name);
      file.tensors["x"] = zeros(DType::float32, shape);
    });
  }

  Claim passes_saying(const std::string& words, const ReadOptions& options = {}) const {
    const Diagnosis diagnosis = diagnose_file(path, options);
    if (diagnosis.verdict != Verdict::pass) return {false, describe(diagnosis)};
    return says(describe(diagnosis), words);
  }

  Case gated = with_states(operator_named("gated_delta_rule"));
};

TEST_SUITE_BEGIN("unread");

TEST_CASE_FIXTURE(Unread,
                  "a wrong result under an unknown name is ambiguous, until a flag is given") {
  for (const Operator& op : operators()) {
    const Case c = with_states(op);
    for (const TensorSpec& spec : results_of(c)) {
      CAPTURE(op.name);
      CAPTURE(spec.name);
      with_x_for(c, spec.name, c[spec.name].shape());
      CHECK(is_unusable(concat("--tensor ", spec.name, "=x")));
      CHECK(is_unusable("--ignore x"));
      CHECK(diagnose_file(path, {.keys = {{spec.name, "x"}}}).verdict == Verdict::wrong);
      CHECK(passes_saying(R"(ignored "x")", {.ignored = {"x"}}));
    }
  }
}

TEST_CASE_FIXTURE(Unread, "so it is in any layout, and with dimensions merged") {
  for (const Shape& shape : {Shape{2, 4, 5, 3}, {8, 3, 5}, {2, 4, 3, 5, 1}, {120}}) {
    CHECK(with_x_for(gated, "ht", shape).is_unusable("--tensor ht=x"));
  }
  for (const Shape& shape : {Shape{1, 4, 9, 5}, {9, 4, 5}, {1, 9, 20}}) {
    CHECK(with_x_for(gated, "o", shape).is_unusable("--tensor o=x"));
  }
  CHECK(with_x_for(with_heads_exchanged(gated), "o", {1, 4, 9, 5}).is_unusable("--tensor o=x"));
}

TEST_CASE_FIXTURE(Unread, "a tensor that can be no missing result is only named") {
  with_x_for(gated, "ht", {3, 40});
  CHECK(passes_saying(R"(ignored "x")"));
  with_x_for(gated, "", gated["ht"].shape());
  CHECK(passes_saying(R"(ignored "x")"));
  with_x_for(without(Pass::backward, gated), "", gated["dq"].shape());
  CHECK(passes_saying(R"(ignored "x")"));
}

TEST_CASE_FIXTURE(Unread, "an unread state is no reason to take the file for another operator") {
  const Case c = sound_case("retention", {.sizes = {.T = 9, .K = 3, .V = 5}});
  save(c, [](Contents& file) {
    file.metadata.clear();
    file.tensors["x"] = zeros(DType::float32, {1, 1, 3, 5});
  });
  CHECK(is_unusable("pass --op retention or --op based"));
  CHECK(is_unusable("--tensor ht=x", {.metadata = {{"op", "retention"}}}));
}

TEST_CASE_FIXTURE(Unread, "a key in a flag is quoted for the shell") {
  save(gated, [](Contents& file) { file.rename("ht", "it's $HOME"); });
  CHECK(is_unusable(R"(--ignore 'it'\''s $HOME')"));
}

TEST_CASE_FIXTURE(Unread, "metadata that are not read are named, and two may not disagree") {
  save(gated, [](Contents& file) { file.metadata["sm_scale"] = "1"; });
  CHECK(passes_saying(R"(ignored the metadata "sm_scale")"));
  save(gated, [](Contents& file) { file.metadata.insert({{"Scale", "1"}, {"scale", "2"}}); });
  CHECK(is_unusable(R"("Scale" and "scale" disagree on scale)"));
  CHECK(passes_saying(R"(metadata "Scale" and "scale")", {.ignored = {"Scale", "scale"}}));
}

TEST_CASE_FIXTURE(Unread, "offsets or decays that are saved as text are not overlooked") {
  const Case plain = sound_case("retention", {.sizes = {.T = 9, .K = 3, .V = 5}});
  for (const std::string key : {"cu_seqlens", "log_decay"}) {
    save(plain, [&](Contents& file) { file.metadata[key] = "[0, 4, 9]"; });
    CHECK(is_unusable(concat("could be ", key, ", but is no tensor")));
    CHECK(passes_saying("ignored the metadata", {.ignored = {key}}));
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
