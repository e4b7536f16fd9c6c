// The workloads that are in memory.
#pragma once

#include <exception>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "bench/runner/loaded.hpp"

namespace chunkwise::bench {

/// Judging a workload takes a few cores for much longer than timing it takes. So a batch of them is
/// judged side by side, and then each is timed on an idle machine.
class Batch {
 public:
  Batch() = default;

  /// Loads as many as fit together, from the first on, and waits for their verdicts.
  explicit Batch(std::span<const Workload> workloads);

  bool has(const Workload& workload) const { return members_.contains(&workload); }

  /// Why it cannot run on this machine, or nothing if it can.
  const std::string& why_skipped(const Workload& workload) const {
    return members_.at(&workload).need.why_skipped;
  }

  /// Throws what loading it threw.
  Loaded& loaded(const Workload& workload) const;

 private:
  struct Member {
    Need need{};
    std::unique_ptr<Loaded> loaded{};
    std::exception_ptr failure{};
  };

  std::vector<const Workload*> choose(std::span<const Workload> workloads);

  std::map<const Workload*, Member> members_;
};

}  // namespace chunkwise::bench
