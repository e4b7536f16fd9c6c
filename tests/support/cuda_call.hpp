// A staged case on the GPU with all that its calls need, open for a test to tamper with.
#pragma once

#include <map>
#include <utility>

#include "harness/support/text.hpp"
#include "tests/support/staged.hpp"

namespace chunkwise::tests {

struct CudaCall {
  /// Each pass gets a workspace of its own, of exactly the planned size and full of NaN.
  CudaCall(Case c, const cuda::Options& options, const Placement& placement = {})
      : op(*c.op),
        options(options),
        staged(std::move(c), Device::cuda, placement, stream.get()),
        plan(op.plan_cuda(staged.call(), options)) {
    const cuda::Buffer saved = staged.scratch("saved", plan.saved);
    resources[Pass::forward] = {staged.scratch("the forward workspace", plan.forward_workspace),
                                saved, stream.get()};
    resources[Pass::backward] = {staged.scratch("the backward workspace", plan.backward_workspace),
                                 saved, stream.get()};
  }

  void launch(Pass pass) { op.run_cuda(staged.call(), pass, resources.at(pass), options); }

  /// Staged::collect(), with a note of what ran.
  Case collect() const {
    Case c = staged.collect();
    c.origin += concat(" checkpoint_level=", options.checkpoint_level, " kernel: ", plan.kernel);
    return c;
  }

  const Operator& op;
  cuda::Options options;
  gpu::Stream stream = gpu::make_stream();
  Staged staged;
  cuda::Plan plan;
  std::map<Pass, cuda::Resources> resources;
};

}  // namespace chunkwise::tests
