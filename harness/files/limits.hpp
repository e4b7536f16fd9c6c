// The limits on a case file, so that a few lying bytes cannot ask for hours or terabytes.
// docs/case-files.md states them.
#pragma once

#include <cstdint>

#include "harness/cases/case.hpp"

namespace chunkwise::harness {

inline constexpr std::uint64_t kMaxHeaderBytes = 1 << 20;
inline constexpr int kMaxHeaderDepth = 4;
inline constexpr std::size_t kMaxDimensions = 8;

/// A tensor with no elements takes no room in a file, so the product of its other extents needs a
/// limit of its own.
inline constexpr std::uint64_t kMaxEmptyExtent = 1 << 26;

/// The sound computation holds matrices of chunk_size x chunk_size.
inline constexpr std::int64_t kMaxChunkSize = 1024;

/// Each head of each sequence costs the reference a state, whether or not the file holds one.
inline constexpr std::int64_t kMaxSequenceHeads = std::int64_t{1} << 22U;
inline constexpr std::int64_t kMaxStateElements = std::int64_t{1} << 31U;

/// In all the tensors of a case together.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 32U;

/// The number of elements in a shape that a file claims, found without overflow. Throws
/// std::invalid_argument if it is over `most`, or if the shape passes a limit.
std::uint64_t count_elements(std::string_view label, const std::vector<std::uint64_t>& shape,
                             std::uint64_t most);

/// Throws std::invalid_argument unless tensors of these shapes, and these offsets if any, make a
/// valid call that is within the limits and could be judged in this machine's memory.
void check_call(const Operator& op, const Settings& settings, const Shapes& shapes,
                const std::vector<std::int64_t>& offsets);

}  // namespace chunkwise::harness
