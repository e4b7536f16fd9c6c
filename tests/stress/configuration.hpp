// Random calls by number. A number gives the same call on every platform.
#pragma once

#include <cstdint>
#include <string>

#include "tests/support/subject.hpp"

namespace chunkwise::tests {

struct Configuration {
  explicit Configuration(std::int64_t number);

  /// Whether the subject has its operator and its working type.
  bool suits(const Subject& s) const { return &s.op == op && s.backend.dtype == recipe.dtype; }

  /// The case, less what the subject's form cannot take.
  Case case_for(const Subject& s) const;

  /// That the subject's results agree with the truth.
  Claim is_right_on(const Subject& s) const;

  const Operator* op;
  Recipe recipe;
  How how;
  std::string absent;  ///< An optional tensor that the call leaves out, if not empty.
};

}  // namespace chunkwise::tests
