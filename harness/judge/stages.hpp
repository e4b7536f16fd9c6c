// The values that a chunked kernel has between its stages: the WY factors and the chunk states.
// They are results like any other, cut into chunks of the case's `settings.chunk_size`.
#pragma once

#include <cstdint>
#include <vector>

#include "harness/cases/case.hpp"

namespace chunkwise::harness {

/// The stage results that an operator has: `stage_h` if it has a state, and `stage_t`, `stage_w`
/// and `stage_u` if it has a WY step.
std::vector<TensorSpec> stage_tensors_of(const Operator& op);

/// The shape of each of those in a call of these sizes, on sequences of these lengths.
Shapes stage_shapes(const Operator& op, const Sizes& sizes,
                    const std::vector<std::int64_t>& lengths, const Settings& settings);

/// Throws std::invalid_argument unless sequences of these lengths have so many chunks in all.
void check_chunk_count(std::int64_t chunks, const std::vector<std::int64_t>& lengths,
                       const Settings& settings);

/// Fills the stage results that are present with the reference's.
void run_stages(Case& c, reference::Options options);

}  // namespace chunkwise::harness
