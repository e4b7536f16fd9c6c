// The tile layer against plain arithmetic. For each rung, this file is compiled for the host double
// and for a GPU, which holds each primitive and its twin to the same answers. Inputs are small
// integers where they can be, so those answers are exact.
#include <doctest/doctest.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "core/convert.hpp"
#include "cuda/io/copies.cuh"
#include "cuda/tile/inverse.cuh"
#include "cuda/tile/launch.cuh"
#include "cuda/tile/pipeline.cuh"
#include "cuda/tile/products.cuh"
#include "cuda/tile/sums.cuh"
#include "tests/tile/device.hpp"

namespace chunkwise::tile {
namespace {

using Matrix = std::vector<float>;  // 64 x 64, by rows

template <class Function>
Matrix matrix_of(const Function& f) {
  Matrix matrix(kTile * kTile);
  for (int e = 0; e < kTile * kTile; ++e) matrix[e] = static_cast<float>(f(e / kTile, e % kTile));
  return matrix;
}

Matrix scrambled(int seed) {
  return matrix_of(
      [seed](int i, int j) { return (i * i * seed + j * j * 7 + i * j + j) % 17 - 8; });
}

Matrix transpose(const Matrix& a) {
  return matrix_of([&](int i, int j) { return a[kTile * j + i]; });
}

Matrix times(const Matrix& a, const Matrix& b) {
  return matrix_of([&](int i, int j) {
    double sum = 0;
    for (int m = 0; m < kTile; ++m) sum += double{a[kTile * i + m]} * b[kTile * m + j];
    return sum;
  });
}

/// What a probe may use: its two inputs in each of their homes.
template <class T>
struct Bench {
  SharedTile<T> A, B;
  SharedTile<fp16> scratch[1];
  SharedTile<bf16> wide_scratch[2];
  Vector vectors[4];
};

/// One warpgroup that writes the tile Probe::of(A, bench).
template <class T, class Probe>
struct ProbeKernel {
  static constexpr int kThreads = kGroup;
  static constexpr int kBlocksPerSm = 1;
  using Shared = Bench<T>;

  const float *a, *b;
  float* result;

  CW_DEVICE void run(Shared& bench) const {
    const auto at = [](int i) { return kTile * row_of(i) + column_of(i); };
    const Accumulator A = make_tile([&](int i) { return a[at(i)]; });
    store(bench.A, narrow<T>(A));
    store(bench.B, narrow<T>(make_tile([&](int i) { return b[at(i)]; })));
    fence_async();
    sync_block();
    const Accumulator tile = Probe::of(A, bench);
    for_each_element([&](int i) { result[at(i)] = tile.x[i]; });
  }
};

template <class Probe, class T = bf16>
Matrix probe(const Matrix& a, const Matrix& b = scrambled(1)) {
  const Lent left(a);
  const Lent right(b);
  const Lent result(Matrix(a.size(), NAN));
  launch(ProbeKernel<T, Probe>{left.data(), right.data(), result.data()}, 1, nullptr);
  return result.back();
}

template <bool kTransposed>
struct Reload {
  template <class T>
  CW_DEVICE static Accumulator of(const Accumulator& /*A*/, Bench<T>& bench) {
    return widen(load<kTransposed>(bench.A));
  }
};

struct StoreTransposed {
  template <class T>
  CW_DEVICE static Accumulator of(const Accumulator& A, Bench<T>& bench) {
    store(transposed(bench.B), narrow<T>(A));
    sync_group();
    return widen(load(bench.B));
  }
};

template <bool kTransposed, class Tile>
CW_DEVICE decltype(auto) seen(Tile& tile) {
  if constexpr (kTransposed) {
    return transposed(tile);
  } else {
    return tile;
  }
}

template <bool kLeftInRegisters, bool kTransposeLeft, bool kTransposeRight>
struct Product {
  /// Twice the product: once into a fresh sum, and once added to it.
  template <class T>
  CW_DEVICE static Accumulator of(const Accumulator& A, Bench<T>& bench) {
    Accumulator sum;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if constexpr (kLeftInRegisters) {
        multiply(sum, narrow<T>(A), seen<kTransposeRight>(bench.B), i > 0);
      } else {
        multiply(sum, seen<kTransposeLeft>(bench.A), seen<kTransposeRight>(bench.B), i > 0);
      }
    }
    wait_for(sum);
    return 0.5f * sum;
  }
};

struct ShallowProduct {
  CW_DEVICE static Accumulator of(const Accumulator& A, Bench<bf16>& bench) {
    Accumulator sum;
    multiply<16>(sum, bench.A, bench.B);
    multiply<32>(sum, narrow<bf16>(A), bench.B, true);
    wait_for(sum);
    return sum;
  }
};

struct SquarePlusItself {
  CW_DEVICE static Accumulator of(const Accumulator& A, Bench<bf16>& /*bench*/) {
    Operand<bf16> x = narrow<bf16>(A);
    unrolled<16>([&](int i) { x.pair[i] = multiply_add_bf16(x.pair[i], x.pair[i], x.pair[i]); });
    return widen(x);
  }
};

struct Inverse {
  CW_DEVICE static Accumulator of(const Accumulator& N, Bench<bf16>& bench) {
    invert_lower(bench.scratch, N);
    return widen(load(bench.scratch[0]));
  }
};

template <bool kCrowded>
struct WideInverse {
  CW_DEVICE static Accumulator of(const Accumulator& N, Bench<bf16>& bench) {
    invert_lower<kCrowded>(bench.wide_scratch, N);
    return sum_terms(bench.wide_scratch);
  }
};

struct SumsOfRows {
  CW_DEVICE static Accumulator of(const Accumulator& A, Bench<bf16>& bench) {
    RowSums sums;
    sums.add(A);
    sums.store(bench.vectors[0]);
    sync_group();
    return make_tile([&](int i) { return bench.vectors[0].at_row(i); });
  }
};

struct SumsOfColumns {
  CW_DEVICE static Accumulator of(const Accumulator& A, Bench<bf16>& bench) {
    bench.vectors[warp_in_group()].pairs[lane()] = warp_column_sums(A);
    sync_group();
    const Pair sums = sum_vectors(bench.vectors);
    sync_group();
    if (warp_in_group() == 0) bench.vectors[0].pairs[lane()] = sums;
    sync_group();
    return make_tile([&](int i) { return bench.vectors[0].at_column(i); });
  }
};

struct Specials {
  CW_DEVICE static Accumulator of(const Accumulator& A, Bench<bf16>& /*bench*/) {
    return make_tile([&](int i) {
      return fast_exp2(A.x[i]) * fast_rsqrt(A.x[i] + 9) * fast_reciprocal(A.x[i] + 10);
    });
  }
};

/// Loads a chunk of one tensor, writes the tile out in float32, and stores it to another.
struct CopyKernel {
  static constexpr int kThreads = kGroup;
  static constexpr int kBlocksPerSm = 1;
  struct Shared {
    SharedTile<bf16> tiles[1];
    BarrierPipeline<1> pipeline;
  };

  kernels::TileLoader from, to;
  kernels::ChunkRows rows;
  float* seen;

  CW_DEVICE void run(Shared& shared) const {
    if (thread_index() == 0) shared.pipeline.init(kernels::kProducerLanes, 1);
    sync_block();
    if (warp_role() == 0 && kernels::is_producer()) {
      from.load(shared.tiles, rows, 0, 0, shared.pipeline.full_barrier(0));
      kernels::report_loads(shared.pipeline.full_barrier(0));
    }
    shared.pipeline.wait_full(0);
    const Accumulator tile = widen(load(shared.tiles[0]));
    for_each_element([&](int i) { seen[kTile * row_of(i) + column_of(i)] = tile.x[i]; });
    if (kernels::is_storer()) {
      to.store(shared.tiles, rows, 0, 0);
      wait_for_stores();
    }
  }
};

bool is_near(const Matrix& result, const Matrix& truth, float tolerance) {
  for (std::size_t e = 0; e < truth.size(); ++e) {
    const bool near = std::abs(result[e] - truth[e]) <= tolerance * (1 + std::abs(truth[e]));
    if (!near) return false;
  }
  return true;
}

template <class T>
void check_products() {
  const Matrix a = scrambled(3);
  const Matrix b = scrambled(5);
  CHECK((probe<Product<true, false, false>, T>(a, b) == times(a, b)));
  CHECK((probe<Product<true, false, true>, T>(a, b) == times(a, transpose(b))));
  CHECK((probe<Product<false, false, false>, T>(a, b) == times(a, b)));
  CHECK((probe<Product<false, false, true>, T>(a, b) == times(a, transpose(b))));
  CHECK((probe<Product<false, true, false>, T>(a, b) == times(transpose(a), b)));
  CHECK((probe<Product<false, true, true>, T>(a, b) == times(transpose(a), transpose(b))));
}

struct Tally {
  Quad quad;
  std::int64_t fixed;
  float sum, largest;
  unsigned tickets;
  float sum_of_tickets;
};

struct TallyKernel {
  static constexpr int kThreads = kWarp;
  static constexpr int kBlocksPerSm = 1;
  struct Shared {};

  Tally* tally;

  CW_DEVICE void run(Shared& /*unused*/) const {
    add_to(&tally->quad, {{1, 2, 3, 4}});
    add_to(&tally->fixed, -(std::int64_t{1} << 40));
    add_to(&tally->sum, 0.5f);
    raise_to(&tally->largest, static_cast<float>(lane() * block_index()));
    add_to(&tally->sum_of_tickets, static_cast<float>(fetch_and_add(&tally->tickets, 1)));
  }
};

TEST_SUITE_BEGIN("tile" * doctest::skip(cannot_run()));

TEST_CASE("narrowing rounds to the nearest, with ties to even") {
  const Matrix a = matrix_of([](int i, int j) { return 1 + (kTile * i + j) * 0x1p-12; });
  const auto rounded = [&](const core::Format& format) {
    return matrix_of([&](int i, int j) { return core::round_to(format, a[kTile * i + j]); });
  };
  CHECK((probe<Reload<false>, bf16>(a) == rounded(core::kBfloat16)));
  CHECK((probe<Reload<false>, fp16>(a) == rounded(core::kFloat16)));
}

TEST_CASE("a tile can be transposed on its way in or out") {
  CHECK((probe<Reload<true>>(scrambled(3)) == transpose(scrambled(3))));
  CHECK((probe<StoreTransposed>(scrambled(3)) == transpose(scrambled(3))));
}

TEST_CASE("a product takes each factor either way round") {
  check_products<bf16>();
  check_products<fp16>();
}

TEST_CASE("a product may take only the first columns") {
  const Matrix a = scrambled(3);
  const Matrix counted = matrix_of([&](int i, int j) {
    return a[kTile * i + j] * static_cast<float>(int{j < 16} + int{j < 32});
  });
  CHECK((probe<ShallowProduct>(a, scrambled(5)) == times(counted, scrambled(5))));
}

TEST_CASE("arithmetic on pairs of bf16 rounds once") {
  const Matrix a = matrix_of([](int i, int j) { return (i - 32) * 8 + j % 8; });
  CHECK((probe<SquarePlusItself>(a) == matrix_of([&](int i, int j) {
           const double x = a[kTile * i + j];
           return core::round_to(core::kBfloat16, x * x + x);
         })));
}

TEST_CASE("rows and columns are summed") {
  const Matrix ones(kTile * kTile, 1);
  CHECK((probe<SumsOfRows>(scrambled(3)) == times(scrambled(3), ones)));
  CHECK((probe<SumsOfColumns>(scrambled(3)) == times(ones, scrambled(3))));
}

TEST_CASE("the fast special functions are good to 1e-6") {
  const Matrix a = scrambled(3);
  const Matrix truth = matrix_of([&](int i, int j) {
    const double x = a[kTile * i + j];
    return std::exp2(x) / std::sqrt(x + 9) / (x + 10);
  });
  CHECK(is_near(probe<Specials>(a), truth, 1e-6f));
}

TEST_CASE("the inverse is exact for equal keys, where a series of powers would overflow") {
  const auto with_beta_2 = [](int i, int j) { return (i - j) % 2 == 0 ? 2 : -2; };
  CHECK((probe<Inverse>(Matrix(kTile * kTile, -2)) ==
         matrix_of([&](int i, int j) { return j < i ? with_beta_2(i, j) : int{i == j}; })));
}

TEST_CASE("the inverse times the matrix is the identity") {
  const Matrix N =
      matrix_of([a = scrambled(3)](int i, int j) { return j < i ? a[kTile * i + j] / 64 : 0; });
  const Matrix system = matrix_of([&](int i, int j) { return i == j ? 1 : -N[kTile * i + j]; });
  const Matrix identity = matrix_of([](int i, int j) { return int{i == j}; });
  CHECK(is_near(times(probe<Inverse>(N), system), identity, 1e-3f));
  CHECK(is_near(times(probe<WideInverse<false>>(N), system), identity, 3e-5f));
  CHECK(is_near(times(probe<WideInverse<true>>(N), system), identity, 3e-5f));
}

TEST_CASE("in two terms of bf16, the inverse may pass the range of fp16") {
  const Matrix doubling =
      matrix_of([](int i, int j) { return j < i ? std::exp2(i - j - 1) : int{i == j}; });
  CHECK(is_near(probe<WideInverse<false>>(Matrix(kTile * kTile, 1)), doubling, 1e-4f));
  CHECK(is_near(probe<WideInverse<true>>(Matrix(kTile * kTile, 1)), doubling, 1e-4f));
}

TEST_CASE("a TileLoader moves a chunk's own rows and columns, and pads with zeros") {
  constexpr int kTokens = 100;
  constexpr int kWidth = 40;
  std::vector<std::uint16_t> source(kTokens * kWidth);
  for (int e = 0; e < kTokens * kWidth; ++e) source[e] = core::to_bfloat16(e % 251 + 1);
  const auto map_of = [](const Lent<std::uint16_t>& tensor) {
    const View view = dense_view(tensor.data(), DType::bfloat16, {1, kTokens, 1, kWidth});
    return kernels::TileLoader(kernels::tokens_of(view));
  };

  for (const kernels::ChunkRows rows : {kernels::ChunkRows{0, 0, 64}, {0, 0, 1}, {0, 77, 23}}) {
    const Lent from(source);
    const Lent to(std::vector<std::uint16_t>(source.size()));
    const Lent seen(Matrix(kTile * kTile, NAN));
    launch(CopyKernel{map_of(from), map_of(to), rows, seen.data()}, 1, nullptr);

    CHECK((seen.back() == matrix_of([&](int i, int j) {
             return i < rows.count && j < kWidth ? ((rows.first + i) * kWidth + j) % 251 + 1 : 0;
           })));
    std::vector<std::uint16_t> stored(source.size());
    for (int e = rows.first * kWidth; e < (rows.first + rows.count) * kWidth; ++e) {
      stored[e] = source[e];
    }
    CHECK((to.back() == stored));
  }
}

TEST_CASE("no atomic update is lost, and no ticket is given twice") {
  const Lent lent(std::vector<Tally>(1));
  launch(TallyKernel{lent.data()}, 4, nullptr);
  const Tally tally = lent.back().front();
  for (int i = 0; i < 4; ++i) CHECK(tally.quad.x[i] == 128 * (i + 1));
  CHECK(tally.fixed == -(std::int64_t{1} << 47));
  CHECK(tally.sum == 64);
  CHECK(tally.largest == 31 * 3);
  CHECK(tally.tickets == 128);
  CHECK(tally.sum_of_tickets == 127 * 64);
}

TEST_SUITE_END();

}  // namespace
}  // namespace chunkwise::tile
