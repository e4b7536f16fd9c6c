// Statements about results. CHECK(claim) prints the case and each tensor's error when one is false.
#pragma once

#include <functional>
#include <ostream>
#include <string>

#include "harness/cases/case.hpp"
#include "harness/judge/judge.hpp"

namespace chunkwise::tests {

using namespace harness;

struct Claim {
  bool holds;
  std::string evidence;

  explicit operator bool() const { return holds; }

  friend std::ostream& operator<<(std::ostream& out, const Claim& claim) {
    return out << '\n' << claim.evidence;
  }
};

/// That no result's verdict at this precision is worse than `worst`.
Claim is_right(const Case& c, DType precision, Verdict worst = Verdict::pass);

/// That each result of `c` is exactly the one that `expected` has. NaN equals nothing.
Claim is_exactly(const Case& c, const Case& expected);

/// That each result that has tokens is exactly zero before the first offset and past the last.
Claim is_zero_outside_sequences(const Case& c);

/// That every element of every result is NaN.
Claim is_all_nan(const Case& c);
bool is_all_nan(const Tensor& tensor);

/// That the action throws std::invalid_argument, with a message that holds `words`.
Claim is_refused(const std::function<void()>& action, const std::string& words);

/// The case's sizes and settings, how it was made and run, and the type of each tensor.
std::string in_full(const Case& c);

}  // namespace chunkwise::tests
