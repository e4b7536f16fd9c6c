// A matrix that is too wide for shared memory, and so is there one tile at a time.
//
// It looks like an array of tiles. Indexing a tile that is not resident loads it, and waits for it.
// This works because a product has finished with its factors when it returns, so the chunk
// arithmetic need not know. It is slow, and kept for where 99 KB leave no choice.
#pragma once

#include "cuda/io/normalize.cuh"
#include "cuda/io/portable/copies.cuh"

namespace chunkwise::kernels::inline portable {

/// Tile 0 is resident at first. `source.load(page, p)` loads tile p. All threads of the warpgroup
/// must index the same tiles in the same order.
template <class T, int kCount, class Source>
struct Paged {
  static constexpr int kTiles = kCount;

  SharedTile<T> (&page)[1];
  Source source;
  mutable int held = 0;

  CW_DEVICE SharedTile<T>& operator[](int p) const {
    if (p != held) {
      sync_group();  // No warp still reads the page.
      source.load(page, p);
      held = p;
    }
    return page[0];
  }
};

/// Images that lie one after another.
struct ImageSource {
  const void* images;

  CW_DEVICE void load(auto& page, int p) const {
    fetch(page, static_cast<const Image*>(images) + p, WholeGroup{});
    wait_for_loads();
  }
};

/// A chunk of a token tensor.
struct ChunkSource {
  const TileLoader& map;
  ChunkRows rows;
  int head;
  int first_tile = 0;
  int normalizers = -1;  ///< Which half of the warpgroup normalizes the rows, if either does.
  float squares = 0;     ///< Of this thread's row.

  CW_DEVICE void load(auto& page, int p) const {
    map.load(page, rows, head, first_tile + p, WholeGroup{});
    wait_for_loads();
    if (normalizers < 0) return;
    if (thread_index() / kTile == normalizers)
      scale_row(page, thread_index() % kTile, inverse_norm(squares));
    sync_group();  // The rows are ready.
  }
};

template <class T, int kCount>
using PagedChunk = Paged<T, kCount, ChunkSource>;

/// From now on the chunk's rows come normalized. One half of the warpgroup does that, a row for
/// each thread, and gets that row's r.
template <class T, int kCount>
CW_DEVICE float normalize_rows(PagedChunk<T, kCount>& chunk, int half) {
#pragma unroll 1
  for (int p = 0; p < kCount; ++p) {
    chunk[p];
    chunk.source.squares += row_squares(chunk.page, thread_index() % kTile);
  }
  chunk.source.normalizers = half;
  chunk.held = -1;
  return inverse_norm(chunk.source.squares);
}

/// The same for a chunk that is not paged.
template <class T, int kCount>
CW_DEVICE float normalize_rows(SharedTile<T> (&chunk)[kCount], int half) {
  return thread_index() / kTile == half ? normalize_row(chunk, thread_index() % kTile) : 1.0f;
}

}  // namespace chunkwise::kernels::inline portable
