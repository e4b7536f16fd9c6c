// Copies that run on their own, once a thread has started them: a piece at a time on any card
// (cp.async), and a tile at a time by Hopper's Tensor Memory Accelerator (TMA).
#pragma once

#include "cuda/tile/ptx/threads.cuh"

namespace chunkwise::tile {

/// Starts loading a piece. If it is not `inside` its tensor, zeros arrive and nothing is read.
CW_DEVICE void load_piece(Piece& shared, const Piece* global, bool inside = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(&shared)),
               "l"(global), "r"(inside ? 16 : 0)
               : "memory");
}

/// The same for a piece or half of one, among many that will soon be read. L2 fetches 256 bytes.
CW_DEVICE void load_piece_of_many(Piece& shared, const Piece* global, bool inside) {
  asm volatile(
      "cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(shared_address(&shared)),
      "l"(global), "r"(inside ? 16 : 0)
      : "memory");
}

CW_DEVICE void load_piece_of_many(HalfPiece& shared, const HalfPiece* global, bool inside) {
  asm volatile(
      "cp.async.ca.shared.global.L2::256B [%0], [%1], 8, %2;" ::"r"(shared_address(&shared)),
      "l"(global), "r"(inside ? 8 : 0)
      : "memory");
}

/// Waits until this thread's pieces have landed.
CW_DEVICE void wait_for_pieces() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Arrives at the barrier once they have, and does not wait for that.
CW_DEVICE void arrive_after_pieces(Barrier& full) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(&full))
               : "memory");
}

/// A word of 16 or 32 bits, or zero if it is not wanted. Unlike an `if`, it never becomes a branch.
template <class Word>
CW_DEVICE std::uint32_t load_if(bool is_wanted, const Word* global) {
  std::uint32_t word = 0;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.u%3 %0, [%1]; }"
               : "+r"(word)
               : "l"(global), "r"(is_wanted ? 1 : 0), "n"(8 * sizeof(Word)));
  return word;
}

/// A streaming store: the cache evicts its line first.
CW_DEVICE void store_in_passing(Piece& global, Piece piece) {
  asm volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(&global), "r"(piece.pair[0]),
               "r"(piece.pair[1]), "r"(piece.pair[2]), "r"(piece.pair[3]));
}

/// TMA and wgmma reach shared memory by a path of their own, the async proxy. A thread calls this
/// before it signals if it has written what they will read, or is still loading what they will
/// overwrite. The portable rung has only one path.
CW_DEVICE void fence_async() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

/// The same for global memory: between TMA's writes and a flag that tells another block of them.
CW_DEVICE void fence_async_global() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

/// Loads the 64 x 64 box at `c`, swizzled. What lies outside the tensor arrives as zeros.
CW_DEVICE void load_box(void* tile, const TensorMap& map, const Coordinates& c, Barrier& full) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(shared_address(tile)),
      "l"(&map), "r"(shared_address(&full)), "r"(c.at[0]), "r"(c.at[1]), "r"(c.at[2]), "r"(c.at[3]),
      "r"(c.at[4])
      : "memory");
}

/// The same for a box that no block will soon read again: the L2 cache evicts it first.
CW_DEVICE void load_box_in_passing(void* tile, const TensorMap& map, const Coordinates& c,
                                   Barrier& full) {
  asm volatile(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;\n"
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], policy; }" ::"r"(shared_address(tile)),
      "l"(&map), "r"(shared_address(&full)), "r"(c.at[0]), "r"(c.at[1]), "r"(c.at[2]), "r"(c.at[3]),
      "r"(c.at[4])
      : "memory");
}

/// Stores the 64 x 64 box at `c`. What lies outside the tensor is dropped.
CW_DEVICE void store_box(const TensorMap& map, const Coordinates& c, const void* tile) {
  asm volatile(
      "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5, %6}], [%0];" ::
          "r"(shared_address(tile)),
      "l"(&map), "r"(c.at[0]), "r"(c.at[1]), "r"(c.at[2]), "r"(c.at[3]), "r"(c.at[4])
      : "memory");
}

/// The same, but each element is added to what is there, and the sum is rounded.
CW_DEVICE void add_box(const TensorMap& map, const Coordinates& c, const void* tile) {
  asm volatile(
      "cp.reduce.async.bulk.tensor.5d.global.shared::cta.add.bulk_group"
      " [%1, {%2, %3, %4, %5, %6}], [%0];" ::"r"(shared_address(tile)),
      "l"(&map), "r"(c.at[0]), "r"(c.at[1]), "r"(c.at[2]), "r"(c.at[3]), "r"(c.at[4])
      : "memory");
}

/// Brings a box into the L2 cache.
CW_DEVICE void prefetch_box(const TensorMap& map, const Coordinates& c) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(&map),
               "r"(c.at[0]), "r"(c.at[1]), "r"(c.at[2]), "r"(c.at[3]), "r"(c.at[4]));
}

/// The same three for a run of bytes, which is copied as it is. All are multiples of 16.
CW_DEVICE void load_bytes(void* shared, const void* global, int bytes, Barrier& full) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(shared_address(&full))
      : "memory");
}

CW_DEVICE void store_bytes(void* global, const void* shared, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(global),
               "r"(shared_address(shared)), "r"(bytes)
               : "memory");
}

CW_DEVICE void prefetch_bytes(const void* global, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes));
}

/// Closes a batch: the stores that this thread has started since the last one.
CW_DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until this thread's batches have read their shared memory, which may then be reused.
/// The portable rung's stores have always done so.
CW_DEVICE void wait_for_stores() {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
#endif
}

/// Waits until they have also written global memory.
CW_DEVICE void wait_until_stored() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

}  // namespace chunkwise::tile
