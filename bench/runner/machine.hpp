// The machine that the benchmark runs on.
#pragma once

#include <algorithm>
#include <optional>

#include "harness/gpu/runtime.hpp"

namespace chunkwise::bench {

/// The most that a card was measured to do in a second.
struct Ceilings {
  double bytes;  ///< Read and written, by a large copy.
  double flops;  ///< Of bfloat16 products on the tensor cores, with no memory traffic.

  /// The roofline: the least time for this much work.
  double least_seconds(double of_bytes, double of_flops) const {
    return std::max(of_bytes / bytes, of_flops / flops);
  }
};

/// Describes the first card, or if there is none the CPU, in the JSON's context. A card's ceilings
/// are measured for it, and returned.
std::optional<Ceilings> describe_machine(const harness::gpu::Inventory& inventory);

/// Queue products with each kind of instruction, and return their floating-point operations.
double start_warp_products(int multiprocessors, float* sink, void* stream);
double start_group_products(int multiprocessors, float* sink, void* stream);

}  // namespace chunkwise::bench
