// Where a result goes wrong, and why: places, conventions, the plot and the page.
#include "harness/diagnosis/diagnosis.hpp"

#include <doctest/doctest.h>

#include <cmath>

#include "harness/diagnosis/html.hpp"
#include "tests/harness/scratch.hpp"
#include "tests/harness/sound.hpp"

namespace chunkwise::tests {
namespace {

Recipe two_sequences() {
  return {.sizes = {.T = 230, .H = 2, .HV = 4, .K = 16, .V = 16},
          .offsets = {0, 70, 220},
          .states = true,
          .regime = {.gate = Gate::weak}};
}

/// The results of a kernel that computes the case as `misread` changes it, beside the true inputs.
Case as_if(const Operator& op, const Recipe& recipe, const std::function<void(Case&)>& misread) {
  Case c = sound_case(op, recipe);
  Case other = c;
  misread(other);
  other = soundly(other);
  for (const TensorSpec& spec : results_of(other)) c[spec.name] = other[spec.name];
  return c;
}

Claim is_explained(const Case& c, const std::string& words) {
  const Diagnosis diagnosis = diagnose(c);
  if (diagnosis.verdict != Verdict::wrong) return {false, describe(diagnosis)};
  return says(describe(diagnosis), words);
}

void transpose(Tensor& states) { states = Tensor(transposed(states.view(), 2, 3)); }

TEST_SUITE_BEGIN("diagnosis");

TEST_CASE("a wrong token before the first offset is in no sequence") {
  Case c = sound_case("gated_delta_rule", two_sequences());
  c["cu_seqlens"].set(0, 10);
  c = soundly(c);
  c["o"].set(0, 9);
  const std::vector<Place> places = diagnose(c).places;
  REQUIRE(places.size() == 1);
  CHECK_FALSE(places[0].sequence.has_value());
  CHECK(says(places[0].words, "before the first offset"));
}

TEST_CASE("the first wrong token is placed among the chunks of its own sequence") {
  struct Expected {
    std::int64_t token, sequence;
    bool on_edge, in_tail;
    const char* words;
  };
  const Case right = sound_case("gated_delta_rule", two_sequences());
  for (const auto& [token, sequence, on_edge, in_tail, words] : {
           Expected{30, 0, false, false, "inside chunk 0"},
           {63, 0, true, false, "a chunk edge, the last token of chunk 0"},
           {66, 0, false, true, "in the ragged tail of length 6"},
           {70, 1, true, false, "o is right up to token 69"},
           {128, 1, false, false, "token 128 (token 58 of sequence 1), head 3, channel 5"},
           {134, 1, true, false, "a chunk edge, the first token of chunk 1"},
           {225, -1, false, false, "past the last offset"},
       }) {
    Case c = right;
    c["o"].set((token * 4 + 3) * 16 + 5, 9);
    const std::vector<Place> places = diagnose(c).places;
    REQUIRE(places.size() == 1);
    const Place& place = places.front();
    CHECK(says(place.words, words));
    CHECK(std::tuple(place.token, place.head, place.channel) == std::tuple(token, 3, 5));
    CHECK(place.sequence.value_or(-1) == sequence);
    CHECK(std::pair(place.on_chunk_edge, place.in_ragged_tail) == std::pair(on_edge, in_tail));
  }
}

TEST_CASE("so is an element of a state, of an attention map, and one that is not finite") {
  Case c = sound_case(
      "retention",
      {.sizes = {.B = 2, .T = 70, .H = 3, .K = 4, .V = 8}, .states = true, .extras = true});
  c["ht"].set(((1 * 3 + 2) * 4 + 3) * 8 + 6, 99);
  c["attn"].set(((1 * 3 + 2) * 70 + 40) * 70 + 7, 99);
  c["dk"].set((37 * 3 + 1) * 4 + 2, std::nan(""));
  const std::string text = describe(diagnose(c));
  CHECK(says(text, "ht first goes wrong at sequence 1, head 2, row 3, column 6"));
  CHECK(says(text,
             "attn is right up to token 39, and first goes wrong at batch 1, token 40, head 2, "
             "channel 7"));
  CHECK(says(text, "dk is not finite at batch 0, token 37, head 1, channel 2"));
}

TEST_CASE("the plot marks the wrong tokens and no others") {
  Case c = sound_case("iplr", {.sizes = {.T = 80, .K = 16, .V = 16}});
  for (int t = 64; t < 70; ++t) multiply_row(c, "o", 0, t, 0, 2);
  CHECK(says(describe(diagnose(c)),
             concat("|", std::string(64, '.'), "######", std::string(10, '.'), "\n")));
}

TEST_CASE("a wrong scale is named, for every operator") {
  for (const Operator& op : operators()) {
    CHECK(is_explained(as_if(op, two_sequences(), [](Case& c) { c.settings.scale = 1; }),
                       "the results match with scale 1,"));
  }
  const auto odd = [](Case& c) { c.settings.scale = 0.4; };
  Recipe exact = two_sequences();
  exact.dtype = DType::float32;
  CHECK(is_explained(as_if(operator_named("iplr"), exact, odd), "match with scale 0.4,"));
}

TEST_CASE("ignored packing is named, for every operator") {
  Recipe recipe = two_sequences();
  recipe.states = false;
  for (const Operator& op : operators()) {
    CHECK(is_explained(as_if(op, recipe, [](Case& c) { c.tensors.erase("cu_seqlens"); }),
                       "the results match if cu_seqlens is ignored"));
  }
}

TEST_CASE("an ignored or transposed state is named, for every operator that has one") {
  for (const Operator& op : operators()) {
    if (!op.has_state()) continue;
    CHECK(is_explained(as_if(op, two_sequences(), [](Case& c) { c.tensors.erase("h0"); }),
                       "the results match if the initial state h0 is ignored"));
    CHECK(is_explained(as_if(op, two_sequences(), [](Case& c) { c.tensors.erase("dht"); }),
                       "the results match if dht"));

    // The kernel takes the same memory for [V, K], whatever its shape says.
    Recipe recipe = two_sequences();
    recipe.settings.state_v_first = true;
    Case c = sound_case(op, recipe);
    c.settings.state_v_first = false;
    for (const char* name : {"h0", "ht", "dht", "dh0"}) {
      c[name].reshape(shape_of(transposed(c[name].view(), 2, 3)));
    }
    CHECK(is_explained(c, "the results match if h0 and ht are [V, K]"));
  }
  Case c = without(Pass::backward, sound_case("delta_rule", two_sequences()));
  transpose(c["ht"]);
  CHECK(is_explained(c, "ht alone is transposed"));
}

TEST_CASE("a linear gate is named, for every operator that has a gate") {
  for (const Operator& op : operators()) {
    if (!op.has_gate()) continue;
    Case c = sound_case(op, two_sequences());
    Tensor& gate = c[c.has("g") ? "g" : "log_decay"];
    for (std::int64_t i = 0; i < gate.size(); ++i) gate.set(i, std::exp(gate[i]));
    CHECK(is_explained(c, "is the decay itself, not its logarithm"));
  }
}

// With one key, beta = 1/2 and v = 1: S_1 = 1/2, S_2 = g/4 + 1/2 and S_3 = g S_2 / 2 + 1/2.
TEST_CASE("so is a kernel that multiplies the state by a negative g") {
  Case c = without(Pass::backward, generate(operator_named("gated_delta_rule"),
                                            {.sizes = {.T = 3}, .dtype = DType::float32}));
  for (int t = 0; t < 3; ++t) {
    for (const char* name : {"q", "k", "v"}) c[name].set(t, 1);
    c["beta"].set(t, 0.5);
    c["g"].set(t, -0.5);
    c["o"].set(t, std::array{0.5, 0.375, 0.40625}.at(t));
  }
  CHECK(is_explained(c, "g is the decay itself"));
}

TEST_CASE("heads that are mapped by modulo are named") {
  for (const Operator& op : operators()) {
    if (!op.groups_heads()) continue;
    Case c = without(Pass::backward, sound_case(op, two_sequences()));
    Case tiled = without(Pass::backward, generate(op, [] {
                           Recipe r = two_sequences();
                           r.sizes.H = 4;
                           return r;
                         }()));
    for (auto& [name, tensor] : tiled.tensors) {
      if (tensor.shape() == c[name].shape()) {
        tensor = c[name];
      } else {
        for (const int h : {0, 2}) copy(c[name].view(), slice(tensor.view(), 2, h, h + 2));
      }
    }
    tiled = soundly(tiled);
    for (const TensorSpec& spec : results_of(c)) c[spec.name] = tiled[spec.name];
    CHECK(is_explained(c, "head h uses key head h mod H"));
  }
}

TEST_CASE("a missing normalization is named, though the stated case is past judging") {
  Recipe recipe = two_sequences();
  recipe.settings.use_qk_l2norm = true;
  Case c = sound_case("delta_rule", recipe);
  c.settings.use_qk_l2norm = false;
  CHECK(is_explained(c, "the results match if q and k are first normalized"));

  const auto unnormalized = [](Case& other) { other.settings.use_norm = false; };
  CHECK(is_explained(as_if(operator_named("based"), two_sequences(), unnormalized),
                     "the results match if o is not normalized"));
}

TEST_CASE("a convention that explains only the forward pass says so, and none explains noise") {
  Case c =
      as_if(operator_named("iplr"), two_sequences(), [](Case& other) { other.settings.scale = 1; });
  multiply(c["da"], -1);
  CHECK(is_explained(c, "the forward results match with scale 1"));
  multiply_row(c, "o", 0, 150, 1, -1);
  CHECK(diagnose(c).hints.empty());
}

TEST_CASE("results that were widened before they were saved are told from wrong ones") {
  for (const DType wide : {DType::float32, DType::float64}) {
    Case c = sound_case("delta_rule", two_sequences());
    for (auto& [name, tensor] : c.tensors) {
      if (name != "cu_seqlens") tensor = tensor.as(wide);
    }
    CHECK(is_explained(c, "pass --precision bfloat16"));
    CHECK(judge(c, {.precision = DType::bfloat16}).verdict() == Verdict::pass);
  }
}

/// The very results of the judge's own sound computation, which rounds its inverse to bfloat16.
Case on_one_key(std::int64_t T) {
  Case c = generate(operator_named("delta_rule"),
                    {.sizes = {.T = T, .H = 4, .HV = 4, .K = 16, .V = 16},
                     .regime = {.keys = Keys::equal, .beta = {1.99, 1.99}}});
  run_reference(c, sound_at(DType::bfloat16));
  return c;
}

TEST_CASE("a result that has blown up is wrong, though a sound computation blows up too") {
  const Diagnosis diagnosis = diagnose(without(Pass::backward, on_one_key(2048)));
  INFO(describe(diagnosis));
  CHECK(diagnosis.report["o"].error < kMargin * diagnosis.report["o"].sound_error);
  CHECK(diagnosis.verdict == Verdict::wrong);
  CHECK(says(describe(diagnosis), "blow up, likely from rounding the triangular inverse"));
}

TEST_CASE("a case that rounding ruins is said to be past judging") {
  const Diagnosis diagnosis = diagnose(on_one_key(80));
  CHECK(diagnosis.verdict == Verdict::ill_conditioned);
  CHECK(says(describe(diagnosis), "too ill-conditioned to judge"));
}

TEST_CASE("the page has a heat map for each result, with the wrong row in its place") {
  Case c = sound_case("gated_delta_rule", two_sequences());
  c["o"].set((128 * 4 + 3) * 16, std::nan(""));
  const std::string page = html_page(html_section("case", "wrong", diagnose(c)));
  CHECK(says(page, R"(<path fill="#000000" d="M128 3H129v1H128z"/>)"));
  for (const TensorSpec& spec : results_of(c)) CHECK(says(page, "<b>" + spec.name + "</b>"));
  for (const char* outside : {"<script", "src=", "href", "url(", "http:", "https:"})
    CHECK_FALSE(says(page, outside));
}

TEST_CASE_FIXTURE(ScratchFile, "text from a file stays text") {
  const std::string hostile = "<img src=x>&\"\x1b[2J\n\xc2\x9b";
  save(sound_case("based", {}), [&](Contents& file) { file.tensors[hostile] = file.tensors["q"]; });
  const Diagnosis diagnosis = diagnose_file(path);
  CHECK(says(describe(diagnosis), "<img src=x>&\"?[2J???"));

  const std::string page = html_section(hostile, "pass", diagnosis);
  CHECK(says(page, "&#60;img src=x&#62;&#38;&#34;?[2J"));
  for (const char* live : {"<img", "\x1b", "\x9b"}) CHECK_FALSE(says(page, live));
  CHECK(defused("caf\xc3\xa9 \xe2\x82\xac") == "caf\xc3\xa9 \xe2\x82\xac");
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
