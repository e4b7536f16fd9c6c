// The attention map's Q K' on tensor cores.
#include "cuda/retention/attention_map.cuh"

#include "cuda/retention/chunked/sweep.cuh"
#include "cuda/tile/products.cuh"

namespace chunkwise::kernels::retention::CW_RUNG {
namespace {

/// It loads one pair of tiles at a time. Other blocks fill the gaps, and writing the map takes
/// longer.
template <class T>
struct TensorScorer {
  struct Shared {
    SharedTile<T> Q[1], K[1];
    Barrier full;
  };

  TileLoader q, k;
  int key_tiles;

  CW_DEVICE void find(Dots& dots, Shared& shared, const ChunkRows& queries, const ChunkRows& keys,
                      int head) const {
    SerialProducer loader(shared.full);
    Accumulator sum{};
    for (int tile = 0; tile < key_tiles; ++tile) {
      loader.load([&](auto&& full) {
        q.load(shared.Q, queries, head, tile, full);
        k.load(shared.K, keys, head, tile, full);
      });
      multiply_add(sum, shared.Q[0], transposed(shared.K[0]));
      wait_for(sum);
    }
    for_each_element([&](int i) { dots.at[row_of(i)][column_of(i)] = sum.x[i]; });
  }
};

}  // namespace

void write_map(const Call& call, const Tokens& q, const Tokens& k, void* stream) {
  const auto key_tiles = static_cast<int>(divide_up(q.width, kTile));
  with_type(q.dtype, [&]<class T>() {
    launch_map(TensorScorer<T>{TileLoader(q), TileLoader(k), key_tiles}, call, stream);
  });
}

}  // namespace chunkwise::kernels::retention::CW_RUNG
