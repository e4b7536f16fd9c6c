// What the benchmark can time. The shapes come from workloads.json, which is compiled in.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/cases/generate.hpp"

namespace chunkwise::bench {

/// Times on an H100.
struct Target {
  double required_ms;
  double goal_ms;
};

struct Workload {
  std::string name;
  const harness::Operator* op;
  harness::Recipe recipe;
  cuda::Options options{};
  std::optional<reference::Form> on_cpu{};
  /// Whether it is a decode step, with no backward pass. For PaTH, T is then the cache's length.
  bool decodes = false;
  std::optional<Target> forward{};
  std::optional<Target> both{};  ///< Of forward + backward.
};

using Workloads = std::vector<Workload>;

/// Those that have targets, such as delta/d128.
Workloads workloads();

/// Each operator's first workload with one thing changed: length/iplr/T1024, size/iplr/K64,
/// decode/iplr/B16 and rung/iplr/recurrent. Then normalized/delta/d128 and the like, and the
/// shapes off the tuned ones, such as grid/iplr/B8-T128-H16-K128-V128.
Workloads sweeps();

/// The same tokens at several lengths, in two forms: crossover/based/T512/parallel.
Workloads crossovers();

/// Each form of the reference in float32, on a small shape: cpu/iplr/chunked.
Workloads cpu_forms();

/// A user's own, from text such as "iplr,B=2,T=512,H=4,K=64,V=64". Throws std::invalid_argument.
Workload parse_shape(const std::string& text, bool on_cpu);

}  // namespace chunkwise::bench
