// Kernels for the tests of verify::test().
#pragma once

#include <functional>

#include "chunkwise/verify.hpp"
#include "harness/callback/calls.hpp"
#include "tests/harness/sound.hpp"
#include "tests/harness/toy_kernel.hpp"

namespace chunkwise::tests {

/// The toy kernel. It declines calls of more than so many tokens.
inline verify::Kernel toy(Fault fault, std::int64_t most_tokens = 300) {
  return [=](const verify::Call& call) {
    if (call.input("q").shape[1] > most_tokens) return false;
    ToyKernel(call, fault).run();
    return true;
  };
}

/// A kernel that works on a copy of the call.
inline verify::Kernel on_copy(const std::function<Case(Case)>& compute) {
  return [=](const verify::Call& call) {
    write_results(compute(case_of(call)), call);
    return true;
  };
}

}  // namespace chunkwise::tests
