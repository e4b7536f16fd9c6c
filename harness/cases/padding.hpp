// Padding: the tokens of a packed case that lie before its first offset, or past its last.
#pragma once

#include "harness/cases/case.hpp"

namespace chunkwise::harness {

bool has_padding(const Case& c);

/// Sets every element that a tensor has for the tokens [begin, end) of the first batch item. It
/// does nothing to a tensor that is absent or has no tokens.
void fill_tokens(Case& c, const TensorSpec& spec, std::int64_t begin, std::int64_t end,
                 double value);

/// The same for the padding.
void fill_padding(Case& c, const TensorSpec& spec, double value);

}  // namespace chunkwise::harness
