// A thread's indices, and the ways in which threads synchronize.
#pragma once

#include <cstdint>

#include "cuda/tile/types.hpp"

/// Marks a function of the GPU. Tiles stay in registers only if every call is inlined.
#define CW_DEVICE __device__ __forceinline__

namespace chunkwise::tile {

/// To save a register, ptxas reads threadIdx anew wherever it is needed, and beside wgmma each read
/// takes over 100 cycles. A source that defines CW_HOLD_THREAD_INDEX hides where the number came
/// from, so that it stays in a register. That gains the forward sweeps 4%, and slows others.
CW_DEVICE int thread_index() {
#ifdef CW_HOLD_THREAD_INDEX
  unsigned index = 0;
  asm("{ .reg .f32 x; .reg .u32 tid; mov.u32 tid, %%tid.x;\n"
      "cvt.rn.f32.u32 x, tid; cvt.rzi.u32.f32 %0, x; }"
      : "=r"(index));
  __builtin_assume(index < 1024);
  return static_cast<int>(index);
#else
  return static_cast<int>(threadIdx.x);
#endif
}

CW_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }
CW_DEVICE int block_count() { return static_cast<int>(gridDim.x); }

/// The 32-bit address by which instructions name shared memory.
CW_DEVICE std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// The `value` of another lane. Like everything here that names a warp, it needs all 32 lanes.
template <class Word>
CW_DEVICE Word shuffle(Word value, int from_lane) {
  return __shfl_sync(~0U, value, from_lane);
}

/// The `value` of the lane whose number differs from this one's in the bits of `mask`.
CW_DEVICE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(~0U, value, mask); }

/// Whether the condition holds in any lane of the warp.
CW_DEVICE bool any_lane(bool condition) { return __any_sync(~0U, condition) != 0; }

/// True in one lane of the warp. Unlike `lane == 0`, it tells the compiler that there is just one.
CW_DEVICE bool elect_one() {
  std::uint32_t elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

CW_DEVICE void sync_warp() { __syncwarp(); }
CW_DEVICE void sync_block() { __syncthreads(); }

/// Waits until `threads` threads have reached the hardware barrier `id`, which is 1 to 15. All
/// of them must reach it at the same instruction, as with sync_block().
CW_DEVICE void sync_threads(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// Once all blocks have called this or ended, the stream's next kernel may start, if it was
/// launched with Start::beside_previous. This is programmatic dependent launch, which needs sm_90.
CW_DEVICE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }

/// In that next kernel: waits until the previous one has ended.
CW_DEVICE void wait_for_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

/// Hands a warpgroup's registers above kCount a thread back to the block.
template <int kCount>
CW_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

/// Waits until the warpgroup can have kCount registers a thread.
template <int kCount>
CW_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

CW_DEVICE void init_barrier(Barrier& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(&barrier)),
               "r"(arrivals)
               : "memory");
}

/// A barrier must be invalidated before it is initialized again.
CW_DEVICE void invalidate_barrier(Barrier& barrier) {
  asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(shared_address(&barrier)) : "memory");
}

CW_DEVICE void arrive(Barrier& barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&barrier))
               : "memory");
}

/// Unlike at a hardware barrier, the warps may come here from different places in the code. It
/// needs sm_90.
CW_DEVICE void arrive_and_wait(Barrier& barrier) {
  asm volatile(
      "{ .reg .pred ended; .reg .b64 phase;\n"
      "mbarrier.arrive.shared::cta.b64 phase, [%0];\n"
      "again: mbarrier.try_wait.shared::cta.b64 ended, [%0], phase;\n"
      "@!ended bra again; }" ::"r"(shared_address(&barrier))
      : "memory");
}

/// Keeps the current phase open until copies have delivered this many more bytes.
CW_DEVICE void expect_bytes(Barrier& barrier, int bytes) {
  asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(shared_address(&barrier)),
               "r"(bytes)
               : "memory");
}

/// Waits for the end of a phase. The barrier remembers only whether its phase is odd or even, so
/// the caller must know that the phase before has ended and the phase after has not.
CW_DEVICE void wait_phase(Barrier& barrier, int parity) {
  asm volatile(
      "{ .reg .pred ended;\n"
#if __CUDA_ARCH__ >= 900
      "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
#else
      "again: mbarrier.test_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
      "@!ended nanosleep.u32 20;\n"
#endif
      "@!ended bra again; }" ::"r"(shared_address(&barrier)),
      "r"(parity)
      : "memory");
}

}  // namespace chunkwise::tile
