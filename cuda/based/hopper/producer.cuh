// The last warpgroup of both of Based's kernels on Hopper.
#pragma once

#include "cuda/based/chunked/moments.cuh"
#include "cuda/tile/pipeline.cuh"

namespace chunkwise::kernels::based::hopper {

/// Warp 0 issues the TMA copies, and warp 1 holds the moments. Warps 2 and
/// 3 read the extra columns of alternate chunks, since such a read takes about as long as a chunk.
template <class T, int kStages, class Roles>
CW_DEVICE void produce(BarrierPipeline<kStages>& pipeline, const Roles& roles) {
  const int warp = warp_role();
  const int steps = roles.steps();
  if (warp == 0) {
    if (elect_one()) producer_loop(pipeline, steps, roles);
  } else if (warp == 1) {
    Moments<T> moments(roles.sweep, roles.sweep.first_state(roles.work));
    const auto publish = [&](int step) {
      pipeline.wait_free(step);
      moments.publish(roles.moments_at(step));
      pipeline.fill(step);
    };
    publish(0);
    for (int step = 0; step < steps; ++step) {
      pipeline.wait_full(step);
      roles.add_to(moments, step);
      publish(step + 1);
      pipeline.release(step);  // publish() used all its loads, so they are complete.
    }
    moments.store(roles.last_moments());
  } else {
    for (int step = warp - 2; step < steps; step += 2) {
      const auto extras = roles.read_extras(step);
      pipeline.wait_free(step);
      roles.write_extras(step, extras);
      pipeline.fill(step);
    }
  }
}

}  // namespace chunkwise::kernels::based::hopper
