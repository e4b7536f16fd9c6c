#include "harness/files/limits.hpp"

#include <unistd.h>

#include <algorithm>
#include <stdexcept>

#include "core/checks.hpp"
#include "harness/judge/stages.hpp"
#include "harness/support/text.hpp"

namespace chunkwise::harness {
namespace {

/// The case, its truth and a sound computation take about this much for each element of the case.
constexpr double kBytesPerElement = 10;

/// In floating point, so that it cannot overflow.
double product(const Shape& extents) {
  double count = 1;
  for (const std::int64_t extent : extents) count *= static_cast<double>(extent);
  return count;
}

void check_at_most(double count, std::int64_t limit, std::string_view what) {
  if (count <= static_cast<double>(limit)) return;
  core::refuse("the case is too large", concat("at most ", limit, " ", what), fixed(count, 0));
}

void check_limits(const Sizes& sizes, std::int64_t sequences, const Shapes& shapes) {
  const auto [B, T, H, HV, K, V] = sizes;
  for (const auto& [name, letter, size] : {std::tuple("q", "K", K), {"v", "V", V}}) {
    if (size >= 1 && size <= core::kMaxReferenceSize) continue;
    core::refuse(name, concat(letter, " from 1 to ", core::kMaxReferenceSize), concat(size));
  }
  check_at_most(product({sequences, std::max<std::int64_t>(HV, 1)}), kMaxSequenceHeads,
                "pairs of a sequence and a head");
  check_at_most(product({sequences, HV, K, V}), kMaxStateElements, "elements of state");

  double elements = 0;
  for (const auto& [name, shape] : shapes) elements += product(shape);
  check_at_most(elements, kMaxElements, "elements");

  const double memory = product({sysconf(_SC_PHYS_PAGES), sysconf(_SC_PAGE_SIZE)});
  if (memory > 0 && elements * kBytesPerElement > memory) {
    throw std::invalid_argument(concat("the case is too large: it needs about ",
                                       fixed(elements * kBytesPerElement / 1e9, 1),
                                       " GB, and this machine has ", fixed(memory / 1e9, 1)));
  }
}

}  // namespace

std::uint64_t count_elements(std::string_view label, const std::vector<std::uint64_t>& shape,
                             std::uint64_t most) {
  if (shape.size() > kMaxDimensions) {
    core::refuse(label, concat("at most ", kMaxDimensions, " dimensions"), concat(shape.size()));
  }
  const bool empty = std::ranges::count(shape, 0) != 0;
  const std::uint64_t limit = empty ? kMaxEmptyExtent : most;
  std::uint64_t count = 1;
  for (const std::uint64_t extent : shape) {
    if (extent > limit / count) {
      throw std::invalid_argument(concat(label, ": its shape is too large for this file"));
    }
    count *= std::max<std::uint64_t>(extent, 1);
  }
  return empty ? 0 : count;
}

void check_call(const Operator& op, const Settings& settings, const Shapes& shapes,
                const std::vector<std::int64_t>& offsets) {
  const Sizes sizes = sizes_of(op, settings, shapes);
  const bool packed = shapes.contains("cu_seqlens");
  check_limits(sizes, packed ? shapes.at("cu_seqlens")[0] - 1 : sizes.B, shapes);
  core::check_grouping(op.groups_queries() ? "q" : "v", sizes.HV, sizes.H);
  if (packed && sizes.B != 1) core::refuse("cu_seqlens", "B = 1", concat("B = ", sizes.B));
  if (packed) core::check_offsets(offsets, sizes.T);
  if (shapes.contains("stage_h")) {
    check_chunk_count(shapes.at("stage_h")[0], sequence_lengths(sizes, offsets), settings);
  }
}

}  // namespace chunkwise::harness
