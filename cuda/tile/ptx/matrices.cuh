// The tensor cores: 16 x 16 blocks for a warp (mma.sync), and 64 x 64 tiles for a warpgroup
// (wgmma).
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/tile/ptx/threads.cuh"

// NOLINTBEGIN(bugprone-branch-clone, readability-non-const-parameter): it cannot read assembly.
namespace chunkwise::tile {

/// Loads four 8 x 8 matrices, each transposed if asked. Lane l names row l % 8 of matrix l / 8, and
/// receives in pairs[m] row l / 4, columns 2 (l % 4) and 2 (l % 4) + 1 of matrix m.
template <bool kTransposed>
CW_DEVICE void load_matrices(std::uint32_t* pairs, const Piece& row) {
#define CW_LDMATRIX(trans)                                                              \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" trans ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])         \
               : "r"(shared_address(&row))                                              \
               : "memory")
  if constexpr (kTransposed) {
    CW_LDMATRIX(".trans");
  } else {
    CW_LDMATRIX("");
  }
#undef CW_LDMATRIX
}

/// The inverse of load_matrices(). Only Hopper has it.
template <bool kTransposed>
CW_DEVICE void store_matrices(Piece& row, const std::uint32_t* pairs) {
#define CW_STMATRIX(trans)                                                            \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" trans                                  \
               ".shared.b16 [%4], {%0,%1,%2,%3};" ::"r"(pairs[0]),                    \
               "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]), "r"(shared_address(&row)) \
               : "memory")
  if constexpr (kTransposed) {
    CW_STMATRIX(".trans");
  } else {
    CW_STMATRIX("");
  }
#undef CW_STMATRIX
}

/// Transposes one 8 x 8 matrix that a warp holds as above.
CW_DEVICE std::uint32_t transpose_matrix(std::uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// sum (16 x 8, float32) += left (16 x 16) right (16 x 8, its matrices transposed).
template <class T>
CW_DEVICE void warp_multiply_add(float* sum, const std::uint32_t* left,
                                 const std::uint32_t* right) {
#define CW_MMA(type)                                                                    \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                   \
               ".f32"                                                                   \
               " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                 \
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])                 \
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), \
                 "r"(right[1]))
  if constexpr (std::is_same_v<T, bf16>) {
    CW_MMA("bf16");
  } else {
    CW_MMA("f16");
  }
#undef CW_MMA
}

/// The same for a depth of 8, with factors in TF32: float32 whose last 13 bits are ignored. `upper`
/// and `lower` are this lane's two columns of the left factor, in rows 0 to 7 and 8 to 15.
CW_DEVICE void warp_multiply_add_tf32(float* sum, Pair upper, Pair lower, Pair right) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(__float_as_uint(upper.first)), "r"(__float_as_uint(lower.first)),
        "r"(__float_as_uint(upper.second)), "r"(__float_as_uint(lower.second)),
        "r"(__float_as_uint(right.first)), "r"(__float_as_uint(right.second)));
}

/// How wgmma finds 16 rows or 16 columns of a SharedTile: their address, the 1024 bytes from one
/// band of eight rows to the next, both in units of 16 bytes, and the swizzle mode.
template <bool kRows>
CW_DEVICE std::uint64_t describe(const void* tile, int step) {
  constexpr std::uint32_t kStep = kRows ? 16 * 128 : 16 * 2;
  constexpr std::uint32_t kBand = 1024 / 16;
  constexpr std::uint32_t kSwizzle128 = 1U << 30;
  const std::uint32_t low = shared_address(tile) / 16 + (step * kStep / 16 + (kBand << 16));
  return std::uint64_t{kSwizzle128 | kBand} << 32 | low;
}

// One wgmma, of depth 16. Operands 0 to 31 are the accumulator, and 32 says whether to add to it.
#define CW_FOUR(as, x, i) as((x)[i]), as((x)[(i) + 1]), as((x)[(i) + 2]), as((x)[(i) + 3])
#define CW_TILE(as, x)                                                                             \
  CW_FOUR(as, x, 0), CW_FOUR(as, x, 4), CW_FOUR(as, x, 8), CW_FOUR(as, x, 12), CW_FOUR(as, x, 16), \
      CW_FOUR(as, x, 20), CW_FOUR(as, x, 24), CW_FOUR(as, x, 28)
#define CW_WGMMA_OF(type, operands, ...)                                             \
  asm volatile(                                                                      \
      "{ .reg .pred add; setp.ne.b32 add, %32, 0;\n"                                 \
      "wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                    \
      " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20," \
      "%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, " operands "; }"                \
      : CW_TILE("+f", sum.x)                                                         \
      : "r"(int{add || step > 0}), __VA_ARGS__                                       \
      : "memory")
#define CW_WGMMA(...)                      \
  if constexpr (std::is_same_v<T, bf16>) { \
    CW_WGMMA_OF("bf16", __VA_ARGS__);      \
  } else {                                 \
    CW_WGMMA_OF("f16", __VA_ARGS__);       \
  }

/// Keeps the compiler from moving a read or write of these registers across this point.
CW_DEVICE void pin(Accumulator& tile) { asm volatile("" : CW_TILE("+f", tile.x)::"memory"); }

/// Orders a product after the last write of its registers. A sum that is not added to is declared
/// dead, or the compiler would keep its old contents alive around the loop.
CW_DEVICE void open_product(Accumulator& sum, bool add) {
  if (add) {
    pin(sum);
  } else {
    asm volatile("" : CW_TILE("=f", sum.x));
  }
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/// Starts sum = left right, or sum += left right, with `left` in registers. It sums over the
/// first 16 kSteps columns of `left`.
template <int kSteps, bool kTransposeRight, class T>
CW_DEVICE void start_product(Accumulator& sum, bool add, Operand<T> left,
                             const SharedTile<T>& right) {
#pragma unroll
  for (int i = 0; i < 4 * kSteps; ++i) asm volatile("" : "+r"(left.pair[i]));
  open_product(sum, add);
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const std::uint32_t* a = &left.pair[4 * step];
    CW_WGMMA("{%33,%34,%35,%36}, %37, add, 1, 1, %38", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),
             "l"(describe<!kTransposeRight>(&right, step)), "n"(int{!kTransposeRight}))
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// The same, with `left` in shared memory.
template <int kSteps, bool kTransposeLeft, bool kTransposeRight, class T>
CW_DEVICE void start_product(Accumulator& sum, bool add, const SharedTile<T>& left,
                             const SharedTile<T>& right) {
  open_product(sum, add);
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    CW_WGMMA("%33, %34, add, 1, 1, %35, %36", "l"(describe<kTransposeLeft>(&left, step)),
             "l"(describe<!kTransposeRight>(&right, step)), "n"(int{kTransposeLeft}),
             "n"(int{!kTransposeRight}))
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// A narrower wgmma. Its operands are the accumulator, whether to add to it, and the two factors.
#define CW_BLOCK(as, x) CW_FOUR(as, x, 0), CW_FOUR(as, x, 4)
#define CW_NARROW_OF(type, n, sum, adds, factors, ...)                                             \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, " adds                                          \
               ", 0;\n"                                                                            \
               "wgmma.mma_async.sync.aligned.m64n" n "k16.f32." type "." type " {" sum             \
               "}, " factors ", add, 1, 1, 1; }"                                                   \
               : __VA_ARGS__                                                                       \
               : "r"(int{add}), "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right) \
               : "memory")
#define CW_NARROW(...)                     \
  if constexpr (std::is_same_v<T, bf16>) { \
    CW_NARROW_OF("bf16", __VA_ARGS__);     \
  } else {                                 \
    CW_NARROW_OF("f16", __VA_ARGS__);      \
  }

template <class T, int kCount>
CW_DEVICE void narrow_product(BlockSum* sums, bool add, const std::uint32_t* left,
                              std::uint64_t right) {
  if constexpr (kCount == 1) {
    CW_NARROW("16", "%0,%1,%2,%3,%4,%5,%6,%7", "%8", "{%9,%10,%11,%12}, %13",
              CW_BLOCK("+f", sums[0].x))
  } else if constexpr (kCount == 2) {
    CW_NARROW("32", "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15", "%16",
              "{%17,%18,%19,%20}, %21", CW_BLOCK("+f", sums[0].x), CW_BLOCK("+f", sums[1].x))
  } else {
    CW_NARROW(
        "48",
        "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23",
        "%24", "{%25,%26,%27,%28}, %29", CW_BLOCK("+f", sums[0].x), CW_BLOCK("+f", sums[1].x),
        CW_BLOCK("+f", sums[2].x))
  }
}

CW_DEVICE void pin(BlockSum& block) { asm volatile("" : CW_BLOCK("+f", block.x)::"memory"); }

/// Starts the product of each warp's own block with kCount blocks of `right`, from block (i, j) on.
/// Both factors are sums of terms, and product p is that of terms p / 2 and p % 2. It cannot add to
/// an earlier sum: ptxas serializes all of a kernel's products if two widths share registers.
template <int kProducts, int kCount, class T, int kTerms>
CW_DEVICE void start_block_products(BlockSum (&sums)[kCount],
                                    const std::uint32_t (&left)[kTerms][4],
                                    const SharedTile<T> (&right)[kTerms], int i, int j) {
  constexpr int kBlockWidth = 2;  // In units of 16 bytes.
  std::uint32_t pairs[kTerms][4];
#pragma unroll
  for (int e = 0; e < 4 * kTerms; ++e) {
    pairs[e / 4][e % 4] = left[e / 4][e % 4];
    asm volatile("" : "+r"(pairs[e / 4][e % 4]));
  }
#pragma unroll
  for (int n = 0; n < kCount; ++n) {
    sums[n] = {};
    pin(sums[n]);
  }
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int p = 0; p < kProducts; ++p) {
    narrow_product<T, kCount>(sums, /*add=*/p > 0, pairs[p / 2],
                              describe</*kRows=*/true>(&right[p % 2], i) + kBlockWidth * j);
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

#undef CW_NARROW
#undef CW_NARROW_OF
#undef CW_BLOCK
#undef CW_WGMMA
#undef CW_WGMMA_OF
#undef CW_TILE
#undef CW_FOUR

/// Waits for this warp's part of every product but the kRunning newest.
template <int kRunning>
CW_DEVICE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kRunning) : "memory");
}

}  // namespace chunkwise::tile
// NOLINTEND(bugprone-branch-clone, readability-non-const-parameter)
