// The files of tests/data, whose results owe nothing to this project's code.
#include <doctest/doctest.h>

#include <filesystem>

#include "harness/files/case_file.hpp"
#include "harness/judge/truth.hpp"
#include "tests/support/claim.hpp"

namespace chunkwise::tests {
namespace {

/// The cases in a folder of tests/data, each with its path as its origin.
std::vector<Case> cases_in(const std::string& folder) {
  const std::filesystem::path path = "tests/data/" + folder;
  REQUIRE_MESSAGE(std::filesystem::exists(path), "run the tests from the repository's root");
  std::vector<Case> cases;
  for (const auto& file : std::filesystem::directory_iterator(path)) {
    cases.emplace_back(read_case(file).contents).origin = file.path().string();
  }
  REQUIRE_FALSE(cases.empty());
  return cases;
}

TEST_SUITE_BEGIN("known_answers");

TEST_CASE("every form of the reference matches the golden files to 1e-10") {
  using reference::Options;
  for (const Case& golden : cases_in("golden")) {
    std::vector<Options> forms{
        {.form = reference::Form::recurrent}, {.chunk_size = 5}, {.chunk_size = 64}};
    if (golden.op->kernels.has_parallel_form) forms.push_back({.form = reference::Form::parallel});
    for (const Options& options : forms) {
      Case ours = blank_copy(golden);
      run_reference(ours, options);
      for (const TensorSpec& spec : results_of(golden)) {
        const double error = distance(ours[spec.name], golden[spec.name]) / norm(golden[spec.name]);
        CHECK_MESSAGE(error <= 1e-10, spec.name, " of ", golden.origin);
      }
    }
  }
}

TEST_CASE("the judge passes another library's sound kernels") {
  for (const Case& c : cases_in("right")) CHECK(is_right(c, DType::bfloat16));
}

TEST_CASE("the judge calls each faulty kernel wrong") {
  for (const Case& c : cases_in("wrong")) {
    CHECK_MESSAGE(judge(c).verdict() == Verdict::wrong, c.origin);
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tests
