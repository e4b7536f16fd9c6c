// Copies by TMA. One thread starts each, and it reports to a barrier.
#pragma once

#include <cstdint>

#include "cuda/io/gather.cuh"
#include "cuda/schedule/segment.cuh"
#include "cuda/tile/runtime.hpp"
#include "cuda/tile/warps.cuh"

namespace chunkwise::kernels::inline hopper {

inline constexpr int kProducerLanes = 1;

CW_DEVICE bool is_producer() { return elect_one(); }
CW_DEVICE bool is_storer() { return warp_role() == 0 && elect_one(); }
CW_DEVICE bool is_prefetcher() { return warp_role() == 1 && elect_one(); }
CW_DEVICE void report_loads(Barrier& full) { arrive(full); }

/// A token tensor, described so that TMA itself clips a chunk at its sequence's end.
///
/// TMA clips a box at the edge of the tensor: what lies beyond loads as zeros and is not
/// stored. That pads any head size to whole tiles, and ends the sequences of a dense batch.
///
/// But the rows after a packed sequence belong to the next. So with B = 1, three dimensions name a
/// token, as in Triton's "ragged" descriptors. With F = 2^30, and s bytes from token to token:
///
///     dimension   extent   stride in bytes   for n tokens that end before token e
///     row         F        s                 F - n, so only n rows of the box are inside
///     end         T + 1    s                 e
///     back        F + 1    2^34 - s          F, which is F tokens back: addresses wrap at 2^64
///
/// Moving the base address back instead would fault, because a clipped load touches it.
class TileLoader {
 public:
  TileLoader() = default;

  /// The tensor must fit().
  explicit TileLoader(const Tokens& tensor) : ragged_(tensor.batches == 1) {
    if (tensor.batches * tensor.tokens * tensor.heads == 0) return;
    const auto bytes = [](std::int64_t extent, std::int64_t stride) -> std::uint64_t {
      return extent > 1 ? 2 * stride : sizeof(Piece);
    };
    const std::uint64_t token = bytes(tensor.tokens, tensor.token_stride);
    const std::uint64_t head = bytes(tensor.heads, tensor.head_stride);
    const std::uint64_t batch = bytes(tensor.batches, tensor.batch_stride);
    const std::uint64_t width = tensor.width;
    const std::uint64_t T = tensor.tokens;
    const std::uint64_t heads = tensor.heads;
    const std::uint64_t B = tensor.batches;
    const auto base = reinterpret_cast<std::uintptr_t>(tensor.data);
    const bool is_float16 = tensor.dtype == DType::float16;
    map_ = make_tensor_map(
        ragged_
            ? MapLayout{base,
                        {width, kFar, T + 1, heads, kFar + 1},
                        {token, token, head, kWrap - token},
                        is_float16}
            : MapLayout{base, {width, T, 1, heads, B}, {token, token, head, batch}, is_float16});
  }

  static bool fits(const Tokens& tensor) {
    constexpr std::int64_t kLongestStride = std::int64_t{1} << 40;
    const auto steps = [](std::int64_t extent, std::int64_t stride, std::int64_t byte_limit) {
      return extent <= 1 || (stride > 0 && 2 * stride < byte_limit);
    };
    return is_aligned(tensor) && steps(tensor.tokens, tensor.token_stride, kWrap) &&
           steps(tensor.heads, tensor.head_stride, kLongestStride) &&
           steps(tensor.batches, tensor.batch_stride, kLongestStride);
  }

  /// Each of these moves kCount neighbouring tiles, from tile `first` of the head's columns on.
  /// Tiles that are read `once` make way in the L2 cache for those that will be read again.
  template <class T, int kCount>
  CW_DEVICE void load(SharedTile<T> (&tiles)[kCount], const ChunkRows& rows, int head, int first,
                      Barrier& full, bool once = false) const {
    expect_bytes(full, sizeof tiles);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Coordinates at = box(rows, head, first + i);
      once ? load_box_in_passing(&tiles[i], map_, at, full) : load_box(&tiles[i], map_, at, full);
    }
  }

  /// If it `adds`, each element is added to what is there.
  template <class T, int kCount>
  CW_DEVICE void store(const SharedTile<T> (&tiles)[kCount], const ChunkRows& rows, int head,
                       int first, bool adds = false) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Coordinates at = box(rows, head, first + i);
      adds ? add_box(map_, at, &tiles[i]) : store_box(map_, at, &tiles[i]);
    }
    commit_stores();
  }

  template <int kCount>
  CW_DEVICE void prefetch(const ChunkRows& rows, int head, int first) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) prefetch_box(map_, box(rows, head, first + i));
  }

 private:
  static constexpr int kFar = 1 << 30;
  static constexpr std::int64_t kWrap = std::int64_t{1} << 34;

  CW_DEVICE Coordinates box(const ChunkRows& rows, int head, int tile) const {
    if (ragged_) return {{tile * kTile, kFar - rows.count, rows.first + rows.count, head, kFar}};
    return {{tile * kTile, rows.first, 0, head, rows.batch}};
  }

  TensorMap map_{};
  bool ragged_ = false;
};

template <class Target>
CW_DEVICE void fetch(Target& target, const void* source, Barrier& full,
                     int bytes = sizeof(Target)) {
  expect_bytes(full, bytes);
  load_bytes(&target, source, bytes, full);
}

CW_DEVICE void prefetch_run(const void* source, int bytes) { prefetch_bytes(source, bytes); }

CW_DEVICE void put(void* target, const void* shared, int bytes) {
  store_bytes(target, shared, bytes);
  commit_stores();
}

/// For a warpgroup with no pipeline: it waits for each load, while others keep the SM busy.
class SerialProducer {
 public:
  CW_DEVICE explicit SerialProducer(Barrier& full) : full_(full) {
    if (is_storer()) init_barrier(full_, 1);
  }

  /// Once all threads have come here, one calls loads(barrier).
  template <class Function>
  CW_DEVICE void start(const Function& loads) {
    fence_async();
    sync_group();
    if (!is_storer()) return;
    loads(full_);
    arrive(full_);
  }

  CW_DEVICE void wait() {
    wait_phase(full_, phase_++ % 2);
    sync_warp();
  }

  template <class Function>
  CW_DEVICE void load(const Function& loads) {
    start(loads);
    wait();
  }

 private:
  Barrier& full_;
  int phase_ = 0;
};

}  // namespace chunkwise::kernels::inline hopper
