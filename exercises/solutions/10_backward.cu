// Step 10: the backward pass. Read docs/course/10-backward.md.
//
// The delta rule with no gate, and with K = V = 64, so that every matrix is one tile. A block takes
// one head forward to keep each chunk's state, and then backward. No tile is held transposed.
#include "cuda/tile/inverse.cuh"
#include "cuda/tile/sums.cuh"
#include "exercises/support/tiles.cuh"

namespace course {
namespace {

struct Kernel {
  static constexpr int kThreads = kGroup;
  static constexpr int kBlocksPerSm = 1;

  struct Shared {
    Tile Q, K, dO, S, E, U, T[2];
    Tile V;  ///< V, then beta * R, then dV.
    Tile P;  ///< P, then dP. Both include the scale.
    Tile dU, M;
    Vector beta;
  };

  /// What the gradient of beta needs from the forward pass.
  struct Forward {
    Accumulator A, R;
  };

  Problem<Bf16> p;

  /// Loads K, V and beta, and from s.S finds T and U. It also waits for earlier loads. (D4, D5)
  CW_DEVICE Forward solve(Shared& s, const Chunk& chunk) const {
    start_load(s.K, p.k, chunk, 0);
    start_load(s.V, p.v, chunk, 0);
    if (thread_index() < kTile) s.beta[thread_index()] = p.beta[chunk.token(thread_index())];
    wait_for_pieces();
    sync_block();  // The inputs and S are complete.
    const Accumulator A = strict_lower(product(s.K, transposed(s.K)));
    const Accumulator R = widen(load(s.V)) - product(s.K, s.S);
    invert_lower(s.T, -1.0f * (s.beta * A));
    store(s.V, narrow<bf16>(s.beta * R));
    sync_block();  // T and beta * R are complete.
    store(s.U, narrow<bf16>(product(s.T[0], s.V) + product(s.T[1], s.V)));
    return {A, R};
  }

  /// Rounds a tile, and writes it to a chunk of a tensor.
  CW_DEVICE static void write(Bf16* tensor, const Chunk& chunk, const Accumulator& tile) {
    const Operand<bf16> rounded = narrow<bf16>(tile);
    unrolled<16>([&](int i) {
      Bf16* place = tensor + chunk.token(row_of(2 * i)) * kTile + column_of(2 * i);
      *reinterpret_cast<std::uint32_t*>(place) = rounded.pair[i];
    });
  }

  /// Writes the chunk's gradients, and takes E from the chunk's end to its start.
  CW_DEVICE void step_back(Accumulator& E, Shared& s, const Chunk& chunk) const {
    start_load(s.Q, p.q, chunk, 0);
    start_load(s.dO, p.d_o, chunk, 0);
    start_load(s.S, p.workspace, chunk, 0);
    const Forward forward = solve(s, chunk);
    store(s.E, narrow<bf16>(E));
    store(s.P, narrow<bf16>(p.scale * lower(product(s.Q, transposed(s.K)))));
    sync_block();  // U, E and P are complete.
    store(s.dU, narrow<bf16>(product(s.K, s.E) + product(transposed(s.P), s.dO)));
    sync_block();  // dU is complete, and no warp still reads P.

    // Part 1: back through the solve. Set Z, dP and dL. (D8, D9)
    Accumulator Z{};
    Accumulator dP{};
    Accumulator dL{};
    // BEGIN SOLUTION
    Z = product(transposed(s.T[0]), s.dU) + product(transposed(s.T[1]), s.dU);
    dP = lower(product(s.dO, transposed(s.U)));
    dL = -1.0f * strict_lower(product(narrow<bf16>(Z), transposed(s.U)));
    // END SOLUTION
    write(p.dv, chunk, s.beta * Z);
    store(s.V, narrow<bf16>(s.beta * Z));
    store(s.P, narrow<bf16>(p.scale * dP));
    store(s.M, narrow<bf16>(s.beta * dL));
    RowSums dbeta;
    dbeta.add(Z * forward.R + dL * forward.A);  // (D12)
    for_own_rows(dbeta.own(), [&](int t, float sum) { p.dbeta[chunk.token(t)] = sum; });
    sync_block();  // dV, dP and M are complete.

    // Part 2: write dq and dk. (D10, D11)
    // BEGIN SOLUTION
    write(p.dq, chunk, p.scale * product(s.dO, transposed(s.S)) + product(s.P, s.K));
    Accumulator dK = product(s.U, transposed(s.E)) - product(s.V, transposed(s.S));
    multiply_add(dK, transposed(s.P), s.Q);
    multiply_add(dK, s.M, s.K);
    multiply_add(dK, transposed(s.M), s.K);
    write(p.dk, chunk, dK);
    // END SOLUTION

    // Part 3: update E. (D13)
    // BEGIN SOLUTION
    E = E + p.scale * product(transposed(s.Q), s.dO) - product(transposed(s.K), s.V);
    // END SOLUTION
    sync_block();  // No warp still reads this chunk's tiles.
  }

  CW_DEVICE void run(Shared& s) const {
    const int chunks = p.T / kTile;
    Accumulator S{};
    for (int n = 0; n < chunks; ++n) {
      const Chunk chunk = chunk_of(p, block_index(), n);
      write(p.workspace, chunk, S);  // The checkpoint: the state before the chunk.
      store(s.S, narrow<bf16>(S));
      solve(s, chunk);
      sync_block();                           // U is complete.
      multiply_add(S, transposed(s.K), s.U);  // (D7)
      sync_block();                           // No warp still reads K.
    }
    Accumulator E{};
    for (int n = chunks - 1; n >= 0; --n) step_back(E, s, chunk_of(p, block_index(), n));
  }
};

void launch_kernel(const Problem<Bf16>& p) { launch(Kernel{p}, p.B * p.H, nullptr); }

const bool submitted =
    submit(__FILE__, launch_kernel, {.op = Operator::delta_rule, .backward = true, .dim = kTile});

}  // namespace
}  // namespace course
