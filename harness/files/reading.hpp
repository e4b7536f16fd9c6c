// From a header to a call: which operator, which tensors, and in which layout.
#pragma once

#include <string>
#include <vector>

#include "harness/cases/case.hpp"
#include "harness/files/archive.hpp"
#include "harness/files/names.hpp"

namespace chunkwise::harness {

/// A way to read a file under which it is a valid call.
struct Reading {
  const Operator* op = nullptr;
  Settings settings{};
  FileKeys keys{};
  Shapes shapes{};  ///< In the file's order of dimensions, and the format's ranks.
  bool may_be_tokens_first = false;
  bool may_be_heads_first = false;
  std::vector<std::string> notes{};
};

/// Loads no tensor but the offsets. Throws std::invalid_argument if there is no reading, if
/// there is one for more than one operator, or if a result may have been left unread.
Reading find_reading(const Archive& file, const Metadata& metadata, const FileKeys& chosen);

}  // namespace chunkwise::harness
