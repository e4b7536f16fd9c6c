// PaTH on many short sequences, which run as several microbatches in one workspace.
#include <doctest/doctest.h>

#include "tests/support/subject.hpp"

namespace chunkwise::tests {
namespace {

std::vector<Subject> chunked_subjects() {
  std::vector<Subject> found;
  for (const Subject& s : subjects_with("k_cache")) {
    if (!s.backend.is_by_token()) found.push_back(s);
  }
  return found;
}

bool has_microbatches(const Subject& s, const Recipe& recipe) {
  return s.plan(recipe).kernel.ends_with("in microbatches");
}

Recipe dense(std::int64_t B, std::int64_t T) {
  return {.sizes = {.B = B, .T = T, .H = 16, .HV = 16, .K = 64, .V = 64}, .gated = false};
}

Recipe in_a_row(std::int64_t count, std::int64_t length) {
  return packed(dense(1, 0), offsets_for(std::vector(count, length)));
}

TEST_SUITE_BEGIN("path");

TEST_CASE("PaTH's memory follows the tokens and not the sequences") {
  for (const Subject& s : chunked_subjects()) {
    const cuda::Plan few = s.plan(dense(4, 4096));
    for (const std::int64_t length : {1, 16, 100, 129, 256}) {
      for (const Recipe& recipe :
           {dense(16'384 / length, length), in_a_row(16'384 / length, length)}) {
        const cuda::Plan many = s.plan(recipe);
        INFO(s.backend.name, recipe.offsets.empty() ? ", dense" : ", packed", ", T = ", length);
        CHECK(4 * many.forward_workspace <= 7 * few.forward_workspace);
        CHECK(4 * many.backward_workspace <= 7 * few.backward_workspace);
        // Each head of each sequence saves 128 log-sum-exps or more.
        CHECK(many.saved <= few.saved + 16'384 / length * 16 * 128 * sizeof(float));
      }
    }
  }
}

TEST_CASE("sequences of 256 tokens or more run in one batch") {
  for (const Subject& s : chunked_subjects()) {
    for (const std::int64_t length : {256, 257, 385, 4096}) {
      CHECK(!has_microbatches(s, dense(1000, length)));
      CHECK(!has_microbatches(s, in_a_row(1000, length)));
    }
  }
}

TEST_CASE("each microbatch of a dense batch is right") {
  const Recipe recipe{
      .sizes = {.B = small_or_large(9, 1001), .T = 3, .H = 2, .HV = 4, .K = 16, .V = 24},
      .extras = true};
  for (const Subject& s : chunked_subjects()) {
    REQUIRE(has_microbatches(s, recipe));
    CHECK(s.gets_right(recipe));
  }
}

TEST_CASE("each microbatch of packed sequences is right, with a long one among empty ones") {
  std::vector<std::int64_t> lengths(small_or_large(35, 2001), 0);
  for (std::size_t n = 0; n < lengths.size(); n += 11) lengths[n] = 1 + n % 7;
  lengths[lengths.size() / 2] = small_or_large(140, 1100);
  lengths.back() = 5;
  for (const DType offset_dtype : {DType::int32, DType::int64}) {
    const Recipe recipe =
        packed({.sizes = {.HV = 2, .K = 16, .V = 24}, .extras = true, .offset_dtype = offset_dtype},
               offsets_for(lengths));
    for (const Subject& s : chunked_subjects()) {
      REQUIRE(has_microbatches(s, recipe));
      CHECK(s.gets_right(recipe, {.deterministic = offset_dtype == DType::int64}));
    }
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
