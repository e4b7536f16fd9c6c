// All that the library asks of the CUDA runtime and driver. A failure throws std::runtime_error.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/tile/types.hpp"

namespace chunkwise::tile {

/// The most blocks in a launch.
inline constexpr std::int64_t kMaxBlocks = INT32_MAX;

struct Gpu {
  int capability;                 ///< 90 for sm_90.
  int sms;                        ///< Streaming multiprocessors.
  int portable_blocks = 1;        ///< How many of kPortableSharedBytes an SM has room for.
  bool has_portable_code = true;  ///< Whether this build has kernels that it can run,
  bool has_hopper_code = false;   ///< and those of the hopper rung among them.
  float launch_time = 3;          ///< Microseconds that a small kernel adds to a stream.
};

Gpu current_gpu();

/// When a kernel may start: see let_next_kernel_start().
enum class Start : std::uint8_t { after_previous, beside_previous };

struct LaunchShape {
  std::int64_t blocks;  ///< With none, nothing is launched.
  int threads;
  std::size_t shared_bytes;
  void* stream;
  Start start;
};

/// Launches a __global__ function of one argument. Kernels go through launch() in launch.cuh.
void launch_entry(const void* entry, const void* argument, const LaunchShape& shape);

/// A tensor of 16-bit elements with five dimensions, the fastest first.
struct MapLayout {
  std::uintptr_t address;                ///< A multiple of 16.
  std::array<std::uint64_t, 5> extents;  ///< In elements.
  std::array<std::uint64_t, 4> strides;  ///< Of dimensions 1 to 4, in bytes: multiples of 16.
  bool is_float16 = false;               ///< Or else bfloat16. Only add_box() cares.
};

/// A map whose boxes span 64 x 64 elements of the first two dimensions, and land as SharedTiles.
TensorMap make_tensor_map(const MapLayout& layout);

/// Zeroes memory on the GPU, after the stream's earlier work.
void fill_with_zeros(void* device, std::size_t bytes, void* stream);

/// Copies from the GPU after the stream's earlier work, and waits for it.
void copy_to_host(void* host, const void* device, std::size_t bytes, void* stream);

}  // namespace chunkwise::tile
