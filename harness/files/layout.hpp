// The orders of dimensions that people save, and how to tell which one a file has.
#pragma once

#include <string>
#include <vector>

#include "harness/cases/case.hpp"

namespace chunkwise::harness {

/// The shapes with the dimensions of 1 that the format has, and no others. It adds a sentence to
/// `notes` for each kind of change.
Shapes with_standard_ranks(const Operator& op, Shapes shapes, std::vector<std::string>& notes);

/// The shapes with the dimensions of tokens and heads exchanged, in each that has both.
Shapes with_heads_exchanged(const Operator& op, Shapes shapes);

/// The same for a case's tensors.
Case with_heads_exchanged(const Case& c);

/// For a case whose shapes would agree in either layout, whether its heads come first. The results
/// decide, and if they fit neither layout, the longer dimension is the tokens. Throws
/// std::invalid_argument if the results say heads first and the shapes suggest otherwise, since
/// that is also how a kernel that mistakes the layout looks.
bool looks_heads_first(const Case& as_stored);

}  // namespace chunkwise::harness
