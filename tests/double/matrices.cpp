// The tensor cores, from the fragment layouts in the PTX manual.
#include "cuda/tile/ptx/matrices.cuh"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <map>

namespace chunkwise::host_double {
namespace {

using tile::kTile;
using tile::kWarp;
using tile::Pair;

constexpr int kWarpRows = 16;

/// An 8 x 8 matrix of 16-bit elements. Lane l holds elements 2 l and 2 l + 1, counted by rows.
struct Small {
  std::uint16_t at[8][8];

  void transpose() {
    for (int i = 0; i < 8; ++i) {
      for (int j = 0; j < i; ++j) std::swap(at[i][j], at[j][i]);
    }
  }

  void* of_lane(int lane) { return &at[lane / 4][2 * (lane % 4)]; }
};

/// Where element i of a lane's accumulator lies among its warp's rows.
int row_of(int lane, int i) { return lane / 4 + 8 * (i / 2 % 2); }
int column_of(int lane, int i) { return 2 * (lane % 4) + 8 * (i / 4) + i % 2; }

using Row = std::array<float, kTile>;
using Matrix = std::array<Row, kTile>;

/// So many rows and columns of a tile or its transpose, from a first of each. They go to the
/// result's top left.
Matrix read_tile(const void* tile, bool transposed, Pair (*unpack)(std::uint32_t), int first_row,
                 int rows, int first_column = 0, int columns = kTile) {
  if (transposed) {
    std::swap(first_row, first_column);
    std::swap(rows, columns);
  }
  Matrix matrix;
  for (int i = 0; i < rows; ++i) {
    const int row = first_row + i;
    for (int j = 0; j < columns; j += 2) {
      const int word = (kTile * row + ((first_column + j) ^ row % 8 * 8)) / 2;
      const Pair pair = unpack(static_cast<const std::uint32_t*>(tile)[word]);
      (transposed ? matrix[j][i] : matrix[i][j]) = pair.first;
      (transposed ? matrix[j + 1][i] : matrix[i][j + 1]) = pair.second;
    }
  }
  return matrix;
}

/// A warp's 16 rows of a product that has started.
struct Product {
  ProductPart factors;
  Lanes<float> sums;
  std::array<Row, kWarpRows> left;

  void finish(int warp_in_group) {
    if (factors.left_tile) {
      const Matrix own = read_tile(factors.left_tile, factors.transpose_left, factors.unpack,
                                   kWarpRows * warp_in_group, kWarpRows);
      std::copy_n(own.begin(), kWarpRows, left.begin());
    }
    const int columns = factors.columns;
    const Matrix right = read_tile(factors.right_tile, factors.transpose_right, factors.unpack,
                                   factors.first_row, factors.depth, factors.first_column, columns);
    std::array<Row, kWarpRows> result{};
    for (int i = 0; i < kWarpRows; ++i) {
      for (int m = 0; m < factors.depth; ++m) {
        for (int j = 0; j < columns; ++j) result[i][j] += left[i][m] * right[m][j];
      }
    }
    for (int lane = 0; lane < kWarp; ++lane) {
      for (int i = 0; i < columns / 2; ++i) {
        float& sum = sums[lane][i];
        sum = (factors.add ? sum : 0.0f) + result[row_of(lane, i)][column_of(lane, i)];
      }
    }
  }
};

/// C += A B, in an order that the compiler can vectorize.
void multiply_add(float (&C)[16][8], const float (&A)[16][16], const float (&B)[16][8]) {
  for (int i = 0; i < 16; ++i) {
    for (int m = 0; m < 16; m += 2) {
#pragma GCC unroll 1
      for (int j = 0; j < 8; ++j) C[i][j] += A[i][m] * B[m][j] + A[i][m + 1] * B[m + 1][j];
    }
  }
}

std::deque<Product>& own_products() {
  static std::map<int, std::deque<Product>> of_warp;
  return of_warp[position().thread / kWarp];
}

}  // namespace

void start_product(ProductPart part) {
  in_warp("wgmma", part, [](const Lanes<ProductPart>& lanes) {
    Product& product = own_products().emplace_back(*lanes[0]);
    for (int lane = 0; lane < kWarp; ++lane) {
      product.sums[lane] = static_cast<float*>(lanes[lane]->sum);
      for (int i = 0; lanes[lane]->left_pairs && i < product.factors.depth / 2; i += 2) {
        const Pair pair = product.factors.unpack(lanes[lane]->left_pairs[i / 2]);
        product.left[row_of(lane, i)][column_of(lane, i)] = pair.first;
        product.left[row_of(lane, i)][column_of(lane, i) + 1] = pair.second;
      }
    }
  });
}

void finish_products(int running) {
  if (!meet_warp("wgmma.wait_group", nullptr)) return;
  for (auto& products = own_products(); std::ssize(products) > running; products.pop_front()) {
    products.front().finish(position().thread / kWarp % 4);
  }
}

void check_no_product_is_pending() {
  if (own_products().empty()) return;
  own_products().clear();
  fail("it ended before its products were awaited");
}

void load_matrices(std::uint32_t* pairs, const tile::Piece& row, bool transposed) {
  std::pair own{pairs, &row};
  in_warp("ldmatrix", own, [transposed](const auto& lanes) {
    for (int m = 0; m < 4; ++m) {
      Small matrix;
      for (int i = 0; i < 8; ++i) std::memcpy(matrix.at[i], lanes[8 * m + i]->second, 16);
      if (transposed) matrix.transpose();
      for (int l = 0; l < kWarp; ++l) std::memcpy(&lanes[l]->first[m], matrix.of_lane(l), 4);
    }
  });
}

void store_matrices(tile::Piece& row, const std::uint32_t* pairs, bool transposed) {
  std::pair own{pairs, &row};
  in_warp("stmatrix", own, [transposed](const auto& lanes) {
    for (int m = 0; m < 4; ++m) {
      Small matrix;
      for (int l = 0; l < kWarp; ++l) std::memcpy(matrix.of_lane(l), &lanes[l]->first[m], 4);
      if (transposed) matrix.transpose();
      for (int i = 0; i < 8; ++i) std::memcpy(lanes[8 * m + i]->second, matrix.at[i], 16);
    }
  });
}

// NOLINTNEXTLINE(readability-non-const-parameter): the sum is written through `own`.
void warp_multiply_add(float* sum, const std::uint32_t* left, const std::uint32_t* right,
                       Pair (*unpack)(std::uint32_t)) {
  struct Part {
    float* sum;
    const std::uint32_t* left;
    const std::uint32_t* right;
  } own{sum, left, right};
  in_warp("mma", own, [unpack](const Lanes<Part>& lanes) {
    float A[16][16];
    float B[16][8];
    float C[16][8];
    for (int l = 0; l < kWarp; ++l) {
      for (int m = 0; m < 4; ++m) {
        const Pair pair = unpack(lanes[l]->left[m]);
        std::memcpy(&A[row_of(l, 2 * m)][column_of(l, 2 * m)], &pair, sizeof pair);
      }
      for (int m = 0; m < 2; ++m) {
        const Pair pair = unpack(lanes[l]->right[m]);
        B[column_of(l, 4 * m)][l / 4] = pair.first;
        B[column_of(l, 4 * m) + 1][l / 4] = pair.second;
      }
      for (int i = 0; i < 4; ++i) C[row_of(l, i)][column_of(l, i)] = lanes[l]->sum[i];
    }
    multiply_add(C, A, B);
    for (int l = 0; l < kWarp; ++l) {
      for (int i = 0; i < 4; ++i) lanes[l]->sum[i] = C[row_of(l, i)][column_of(l, i)];
    }
  });
}

}  // namespace chunkwise::host_double

namespace chunkwise::tile {

using namespace host_double;

const std::array<float, 1 << 16> kFloat16Values = [] {
  std::array<float, 1 << 16> values{};
  for (std::size_t bits = 0; bits < values.size(); ++bits) {
    values[bits] = static_cast<float>(core::from_float16(static_cast<std::uint16_t>(bits)));
  }
  return values;
}();

// NOLINTNEXTLINE(readability-non-const-parameter): the sum is written through `own`.
void warp_multiply_add_tf32(float* sum, Pair upper, Pair lower, Pair right) {
  const auto cut = [](Pair pair) {
    constexpr std::uint32_t kKept = ~0U << 13U;
    return Pair{float_from_bits(bits_of(pair.first) & kKept),
                float_from_bits(bits_of(pair.second) & kKept)};
  };
  struct Part {
    float* sum;
    Pair left[2], right;
  } own{sum, {cut(upper), cut(lower)}, cut(right)};
  in_warp("mma", own, [](const Lanes<Part>& lanes) {
    for (int l = 0; l < kWarp; ++l) {
      for (int i = 0; i < 4; ++i) {
        for (int c = 0; c < 4; ++c) {
          const Pair a = lanes[l / 4 * 4 + c]->left[i / 2];
          const Pair b = lanes[4 * column_of(l, i) + c]->right;
          lanes[l]->sum[i] += a.first * b.first + a.second * b.second;
        }
      }
    }
  });
}

std::uint32_t transpose_matrix(std::uint32_t pair) {
  in_warp("movmatrix", pair, [](const auto& lanes) {
    Small matrix;
    for (int l = 0; l < kWarp; ++l) std::memcpy(matrix.of_lane(l), lanes[l], 4);
    matrix.transpose();
    for (int l = 0; l < kWarp; ++l) std::memcpy(lanes[l], matrix.of_lane(l), 4);
  });
  return pair;
}

}  // namespace chunkwise::tile
