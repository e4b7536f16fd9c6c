// A case on the GPU, with the memory and the stream that its calls need.
#pragma once

#include <vector>

#include "harness/cases/case.hpp"
#include "harness/gpu/runtime.hpp"

namespace chunkwise::harness {

/// How a time is measured.
inline constexpr int kWarmUpCalls = 5;
inline constexpr int kTimedCalls = 25;

class GpuCase {
 public:
  /// Copies the inputs to the current GPU. The results and the scratch memory start as NaN.
  explicit GpuCase(const Case& c, const cuda::Options& options = {});

  const cuda::Plan& plan() const { return plan_; }
  void* stream() const { return stream_.get(); }

  /// Queues the passes, in order. An input that is updated in place changes with every run.
  void run(const std::vector<Pass>& passes) const;

  /// The median milliseconds of run(passes), once warm.
  double median_time(const std::vector<Pass>& passes) const;

  /// Waits for the GPU, and overwrites the results that `c` has.
  void download(Case& c) const;

 private:
  cuda::Buffer poisoned(std::size_t bytes);

  const Operator* op_;
  cuda::Options options_;
  gpu::Stream stream_;
  std::vector<gpu::Memory> memory_;
  Call call_;
  cuda::Plan plan_;
  cuda::Resources resources_;
};

/// The precision that a rung promises on inputs of the working type.
DType precision_of(cuda::Rung rung, DType working_type);

/// What cuda::plan() says of a dense call of these sizes without states, with no memory for its
/// tensors.
cuda::Plan plan_for(const Operator& op, const Sizes& sizes, DType working_type,
                    const cuda::Options& options = {});

}  // namespace chunkwise::harness
