// Runs an exercise on the host double.
//
//     PROGRAM FILE [BARRIER]    BARRIER is the index of one that a solution must drop
#include <cstdio>
#include <exception>
#include <string>

#include "exercises/support/check.hpp"

namespace {

int dropped_barrier = -1;

}  // namespace

bool course::keeps_barrier(int index) { return index != dropped_barrier; }

int main(int argc, char** argv) try {
  if (argc < 2) {
    std::fprintf(stderr, "usage: %s FILE [BARRIER]\n", argv[0]);
    return 2;
  }
  if (argc > 2) dropped_barrier = std::stoi(argv[2]);
  const auto run = [](const course::Submission& submission, course::Tensors& tensors) {
    submission.launch(course::views_of(tensors));
  };
  std::printf("%s, on the host double:\n", argv[1]);
  return course::check(course::find_submission(argv[1]), run) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
