// The arithmetic of step 6 as functions, for the steps that only change when and where it runs.
#pragma once

#include <numbers>

#include "cuda/tile/inverse.cuh"
#include "exercises/support/tiles.cuh"

namespace course::inline CW_RUNG {

/// A chunk's numbers that come one a token. G is a logarithm to base 2.
struct Gates {
  Vector beta, G, y, f;
};

/// The matrices that do not depend on the state. P includes the scale.
struct Factors {
  Tile T[2];
  Tile P;
};

CW_DEVICE int chunks_in(const Problem<Bf16>& p) { return (p.T + kTile - 1) / kTile; }

/// chunk_of(), with the tail of the sequence clipped.
CW_DEVICE Chunk clipped_chunk(const Problem<Bf16>& p, int head, int n) {
  const int left = p.T - n * kTile;
  return chunk_of(p, head, n, left < kTile ? left : kTile);
}

/// One warp calls this. Lane l takes tokens 2 l and 2 l + 1.
CW_DEVICE void write_gates(Gates& gates, const Problem<Bf16>& p, const Chunk& chunk) {
  const auto read = [&](const float* tensor, int e) {
    return 2 * lane() + e < chunk.tokens ? tensor[chunk.token(2 * lane() + e)] : 0.0f;
  };
  constexpr float kToBaseTwo = std::numbers::log2e_v<float>;
  const Pair beta{read(p.beta, 0), read(p.beta, 1)};
  const Pair g{kToBaseTwo * read(p.g, 0), kToBaseTwo * read(p.g, 1)};
  const float first = sum_of_earlier_lanes(g.first + g.second) + g.first;
  const Pair G{first, first + g.second};
  const float G_last = shuffle(G.second, kWarp - 1);
  gates.beta.pairs[lane()] = beta;
  gates.G.pairs[lane()] = G;
  gates.y.pairs[lane()] = {fast_exp2(G.first), fast_exp2(G.second)};
  gates.f.pairs[lane()] = {fast_exp2(G_last - G.first), fast_exp2(G_last - G.second)};
}

/// D. Above the diagonal it may overflow, so use lower() or strict_lower() on a product with it.
CW_DEVICE Accumulator decays(const Gates& gates) {
  return make_tile([&](int i) { return fast_exp2(gates.G.at_row(i) - gates.G.at_column(i)); });
}

/// Writes P and T, by one warpgroup. It reads `in` and `gates`. (D4)
CW_DEVICE void solve(Factors& factors, const QueriesAndKeys& in, const Gates& gates, float scale) {
  Accumulator P;
  Accumulator A;
  multiply_rows(P, in.Q, in.K);
  multiply_rows(A, in.K, in.K);
  wait_for(P, A);
  const Accumulator D = decays(gates);
  A = strict_lower(D * A);
  store(factors.P, narrow<bf16>(lower(scale * (D * P))));
  invert_lower(factors.T, -1.0f * (gates.beta * A));
}

/// Takes 64 value channels of the state through a chunk, by one warpgroup. The output overwrites V.
/// Every tile in registers is transposed. It calls wait_for_factors() before it first reads P or T.
CW_DEVICE void carry(Accumulator (&S)[2], Tile& V, const QueriesAndKeys& in, const Factors& factors,
                     const Gates& gates, float scale, const auto& wait_for_factors) {
  Accumulator KS;
  Accumulator O;
  const Operand<bf16> rounded_S[] = {narrow<bf16>(S[0]), narrow<bf16>(S[1])};
  multiply_rows(KS, rounded_S, in.K);
  multiply_rows(O, rounded_S, in.Q);
  wait_for(KS, O);

  Accumulator U;
  const Accumulator R = widen(load(transposed(V))) - KS * gates.y;  // (D5)
  const Operand<bf16> beta_R = narrow<bf16>(R * gates.beta);
  wait_for_factors();
  multiply(U, beta_R, transposed(factors.T[0]));
  multiply_add(U, beta_R, transposed(factors.T[1]));
  O = scale * (O * gates.y);
  unrolled<2>([&](int j) { S[j] = gates.y[kTile - 1] * S[j]; });
  wait_for(U);

  multiply_add(O, narrow<bf16>(U), transposed(factors.P));  // (D6)
  multiply_add(S, narrow<bf16>(U * gates.f), in.K);         // (D7)
  wait_for<2>(O);                                           // The two products of (D7) run on.
  store(transposed(V), narrow<bf16>(O));
  wait_for(S);
}

/// The same, where P and T are already complete.
CW_DEVICE void carry(Accumulator (&S)[2], Tile& V, const QueriesAndKeys& in, const Factors& factors,
                     const Gates& gates, float scale) {
  carry(S, V, in, factors, gates, scale, [] {});
}

/// Describes q, k, v or o to TMA. The coordinates are {column, token, h, b, 0}.
inline TensorMap map_of(const Bf16* tensor, const Problem<Bf16>& p) {
  const std::uint64_t B = p.B;
  const std::uint64_t T = p.T;
  const std::uint64_t H = p.H;
  constexpr std::uint64_t kRow = kDim * sizeof(Bf16);
  return make_tensor_map({.address = reinterpret_cast<std::uintptr_t>(tensor),
                          .extents = {kDim, T, H, B, 1},
                          .strides = {H * kRow, kRow, T * H * kRow, B * T * H * kRow}});
}

/// The coordinates of 64 columns of a head's chunk n.
CW_DEVICE Coordinates box_of(const Problem<Bf16>& p, int head, int n, int half) {
  return {{kTile * half, kTile * n, head % p.H, head / p.H, 0}};
}

}  // namespace course::inline CW_RUNG
