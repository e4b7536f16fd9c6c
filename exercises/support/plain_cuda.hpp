// Plain CUDA on the host double. The build includes this file before an exercise, and rewrites
// kernel<<<grid, block>>>(...) as course::launcher(kernel, grid, block)(...).
#pragma once

#include <cmath>
#include <stdexcept>

#include "cuda/tile/ptx/threads.cuh"

struct dim3 {
  unsigned x, y, z;

  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }

inline dim3 gridDim;
inline dim3 blockDim;

namespace course {

/// The place of item `index` in a box whose x runs fastest.
inline dim3 place_in(dim3 box, unsigned index) {
  return {index % box.x, index / box.x % box.y, index / box.x / box.y};
}

/// Blocks run one after another, and the launch returns when all have finished.
template <class... Parameters>
auto launcher(void (*kernel)(Parameters...), dim3 grid, dim3 block) {
  return [=](Parameters... arguments) {
    const auto blocks = static_cast<int>(grid.x * grid.y * grid.z);
    const auto threads = static_cast<int>(block.x * block.y * block.z);
    if (threads == 0 || threads > 1024 || threads % chunkwise::tile::kWarp != 0) {
      throw std::runtime_error("the host double needs a block of whole warps: 32 to 1024 threads");
    }
    gridDim = grid;
    blockDim = block;
    for (int index = 0; index < blocks; ++index) {
      chunkwise::host_double::run_block(index, blocks, threads, [&] { kernel(arguments...); });
    }
  };
}

}  // namespace course

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
#define __global__
#define __device__
#define __launch_bounds__(...)
#define __shared__ static  // Only one block runs at a time.
#define threadIdx (course::place_in(blockDim, chunkwise::tile::thread_index()))
#define blockIdx (course::place_in(gridDim, chunkwise::tile::block_index()))

inline void __syncthreads() { chunkwise::tile::sync_block(); }
inline void __syncwarp() { chunkwise::tile::sync_warp(); }

/// All 32 lanes must take part, whatever the mask.
inline float __shfl_xor_sync(unsigned /*mask*/, float value, int bits) {
  return chunkwise::tile::shuffle_xor(value, bits);
}
// NOLINTEND(bugprone-reserved-identifier)
