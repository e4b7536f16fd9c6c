// Lets a build link that leaves the hopper rung out. resolve() then never chooses it.
#include "cuda/based/call.cuh"
#include "cuda/delta_rule/call.cuh"
#include "cuda/iplr/call.cuh"
#include "cuda/path/call.cuh"
#include "cuda/retention/call.cuh"

namespace chunkwise::kernels {

Kernels<delta_rule::Call> delta_rule::hopper::chunked_kernels() { return {}; }
Kernels<iplr::Call> iplr::hopper::chunked_kernels() { return {}; }
Kernels<path::Call> path::hopper::chunked_kernels() { return {}; }
Kernels<retention::Call> retention::hopper::kernels_in(cuda::Form /*form*/) { return {}; }
Kernels<based::Call> based::hopper::kernels_in(cuda::Form /*form*/) { return {}; }

}  // namespace chunkwise::kernels
