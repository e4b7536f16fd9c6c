// The twin of cuda/tile/ptx/copies.cuh. Each copy is as unhelpful as the hardware may be: a load
// spoils its target at once and lands later, and a store reads its source only when it is awaited.
#pragma once

#include "cuda/tile/ptx/threads.cuh"

namespace chunkwise::tile {

void load_piece(Piece& shared, const Piece* global, bool inside = true);
void load_piece_of_many(Piece& shared, const Piece* global, bool inside);
void load_piece_of_many(HalfPiece& shared, const HalfPiece* global, bool inside);
void wait_for_pieces();
void arrive_after_pieces(Barrier& full);
void load_box(void* tile, const TensorMap& map, const Coordinates& c, Barrier& full);
inline void load_box_in_passing(void* tile, const TensorMap& map, const Coordinates& c,
                                Barrier& full) {
  load_box(tile, map, c, full);
}
void store_box(const TensorMap& map, const Coordinates& c, const void* tile);
void add_box(const TensorMap& map, const Coordinates& c, const void* tile);
void load_bytes(void* shared, const void* global, int bytes, Barrier& full);
void store_bytes(void* global, const void* shared, int bytes);
void commit_stores();
void wait_for_stores();
inline void wait_until_stored() { wait_for_stores(); }

template <class Word>
std::uint32_t load_if(bool is_wanted, const Word* global) {
  return is_wanted ? *global : 0;
}

// The double has one path to memory, and no cache.
inline void fence_async() {}
inline void fence_async_global() {}
inline void store_in_passing(Piece& global, Piece piece) { global = piece; }
inline void prefetch_box(const TensorMap& /*map*/, const Coordinates& /*c*/) {}
inline void prefetch_bytes(const void* /*global*/, int /*bytes*/) {}

}  // namespace chunkwise::tile

namespace chunkwise::host_double {

/// A thread must not end before its copies have finished with the block's shared memory.
void check_no_copy_is_pending();

}  // namespace chunkwise::host_double
