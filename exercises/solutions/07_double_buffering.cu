// Step 7: double buffering. Read docs/course/07-double-buffering.md.
//
// The arithmetic is that of step 6. The loads now run while the block computes.
#include "exercises/support/chunk.cuh"

namespace course {
namespace {

struct Kernel {
  static constexpr int kThreads = kGroup;
  static constexpr int kBlocksPerSm = 2;

  struct Shared {
    QueriesAndKeys in[2];  ///< Chunk n uses in[n % 2].
    Tile V;                ///< The output overwrites V.
    Factors factors;
    Gates gates;
  };

  Problem<Bf16> p;

  CW_DEVICE void run(Shared& s) const {
    const int head = block_index() / 2;
    const int half = block_index() % 2;
    const int chunks = chunks_in(p);
    Accumulator S[2] = {};

    // Part 1, the prologue: load Q and K of chunk 0, and wait for this thread's pieces.
    // BEGIN SOLUTION
    start_load(s.in[0], p, clipped_chunk(p, head, 0));
    wait_for_pieces();
    // END SOLUTION

    for (int n = 0; n < chunks; ++n) {
      const Chunk chunk = clipped_chunk(p, head, n);
      const QueriesAndKeys& in = s.in[n % 2];

      // Part 2: start the loads of this chunk's V, and of the next chunk's Q and K. Do not wait.
      // BEGIN SOLUTION
      start_load(s.V, p.v, chunk, half);
      if (n + 1 < chunks) start_load(s.in[(n + 1) % 2], p, clipped_chunk(p, head, n + 1));
      // END SOLUTION

      if (thread_index() < kWarp) write_gates(s.gates, p, chunk);
      sync_block();  // The gates are complete. In chunk 0, so are Q and K.

      // Part 3: call solve() and carry(), with the waits and the barriers that they need.
      // BEGIN SOLUTION
      solve(s.factors, in, s.gates, p.scale);
      wait_for_pieces();
      sync_block();  // P, T and V are complete, and so are the next Q and K.
      carry(S, s.V, in, s.factors, s.gates, p.scale);
      sync_block();  // O is complete, and no warp still reads `in` or the gates.
      // END SOLUTION

      write_tile(p.o, s.V, chunk, half);
    }
    write_state(p, S, head, half);
  }
};

void launch_kernel(const Problem<Bf16>& p) { launch(Kernel{p}, 2 * p.B * p.H, nullptr); }

const bool submitted = submit(__FILE__, launch_kernel, {.ragged = true});

}  // namespace
}  // namespace course
