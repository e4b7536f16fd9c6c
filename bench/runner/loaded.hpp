// A workload whose inputs are drawn, and lie where it will run.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "bench/runner/workloads.hpp"
#include "harness/judge/judge.hpp"

namespace chunkwise::bench {

using Passes = std::vector<harness::Pass>;

/// What a call is, whatever it takes.
struct Cost {
  std::string kernel{};
  std::size_t workspace = 0;  ///< Bytes of scratch, and of what is saved for the backward pass.
  double tokens = 0;
  double flops = 0;  ///< Those of the definition, whatever the kernel does.
  double bytes = 0;  ///< Each input read once, and each result written once.
};

class Loaded {
 public:
  virtual ~Loaded() = default;

  virtual Cost cost(const Passes& passes) const = 0;

  /// Returns once none of the judging that load() began is left to disturb a timing.
  virtual void wait() const {}

  /// The worst of what is found in a sample of the passes' results.
  virtual harness::Finding check(const Passes& passes) = 0;

  /// The milliseconds of each of so many calls.
  virtual std::vector<double> time(const Passes& passes, int calls) = 0;
};

/// What a workload asks of this machine.
struct Need {
  std::string why_skipped{};  ///< Empty if it can run.
  double share = 1;           ///< Of the GPU's free memory. One on the CPU takes the machine.
};

Need need_of(const Workload& listed);

std::unique_ptr<Loaded> load(const Workload& workload);

}  // namespace chunkwise::bench
