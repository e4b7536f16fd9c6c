// All that happens inside a tile. With Tb = (I + diag(beta) slow(W W'))^-1 diag(beta):
//
//     the keys at its end        K - E' W          E = Tb slow(W K')
//     the queries at its start   Q - X Tb W        X = low(Q W')
//     its own logits             Q K' - X E
//     its matrix                 I - W' Tb W                            (P8), (P9)
#include "cuda/path/chunked/steps.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

template <class T, int kWidth>
struct PrepareTile : TileKernel {
  static constexpr int kBlocksPerSm = kWidth == 1 ? 4 : 3;

  struct Shared {
    Tile W[kWidth], K[kWidth], Q[kWidth];
    Tile minus_Tb, minus_Et;
    Tile scratch[1];
    Vector beta;
    Barrier landed;
  };

  CW_DEVICE void run(Shared& shared) const {
    const Spot spot = find_spot();
    if (!spot.exists()) return;
    const int first_head = spot.head * depot.group;
    Loader loader(shared.landed);
    loader.start([&](auto&& landed) {
      k.load(shared.K, spot.rows(), spot.head, 0, landed);
      q.load(shared.Q, spot.rows(), first_head, 0, landed);
    });
    const Scales scales = depot.scales(spot.strip.sequence, spot.head);

    const Accumulator N = read_steps(shared.W, shared.beta, spot);
    const Accumulator inverse = invert_unit_lower(shared.beta * N, shared.scratch);  // (P7)
    store(shared.minus_Tb, narrow<fp16>(-1 * (inverse * shared.beta)));
    loader.wait();
    convert_rows<T>(shared.K, scales.k);
    publish();
    move_keys(shared, spot);
    for (int r = 0; r < kWidth; ++r) find_matrix(shared, spot, r);
    publish();  // E is whole.

    for (int head = first_head; head < first_head + depot.group; ++head) {
      if (head > first_head) loader.wait();
      Held Q[kWidth];
      unrolled<kWidth>(
          [&](int c) { Q[c] = narrow<fp16>(1 / scales.q * widen(load(as<T>(shared.Q)[c]))); });
      if (head + 1 < first_head + depot.group) {
        loader.start([&](auto&& landed) { q.load(shared.Q, spot.rows(), head + 1, 0, landed); });
      }
      move_queries(Q, shared, spot, head);
    }
  }

  /// Shelves rows + weights W.
  CW_DEVICE static void step(Piece* images, const Held (&rows)[kWidth], const Held& weights,
                             Shared& shared) {
    unrolled<kWidth>([&](int c) {
      Accumulator moved = widen(rows[c]);
      multiply_add(moved, weights, shared.W[c]);
      wait_for(moved);
      shelve(images + c * kTilePieces, narrow<fp16>(moved), shared.scratch[0]);
    });
  }

  CW_DEVICE void move_keys(Shared& shared, const Spot& spot) const {
    Held K[kWidth];
    load_rows(K, shared.K);
    const Held Yt = narrow<fp16>(strictly_up(row_products(K, shared.W)));
    const Held minus_Et = narrow<fp16>(product(Yt, transposed(shared.minus_Tb)));
    store(shared.minus_Et, minus_Et);
    step(depot.keys.of_tile.at(spot.head, spot.number()), K, minus_Et, shared);
  }

  /// The rows of the identity, moved like queries that come after the whole tile.
  CW_DEVICE void find_matrix(Shared& shared, const Spot& spot, int r) const {
    Accumulator exact[kWidth];
    Held rows[kWidth];
    identity_rows(exact, r);
    narrow_rows(rows, exact);
    const Held weights = narrow<fp16>(product(transposed(shared.W[r]), shared.minus_Tb));
    Piece* const matrix = depot.tile_matrices.at(spot.head, spot.number());
    step(matrix + r * kWidth * kTilePieces, rows, weights, shared);
  }

  CW_DEVICE void move_queries(const Held (&Q)[kWidth], Shared& shared, const Spot& spot,
                              int head) const {
    const Held X = narrow<fp16>(low(row_products(Q, shared.W)));
    Accumulator A;
    Accumulator minus_F;
    multiply_rows(A, Q, shared.K);
    multiply_add(A, X, transposed(shared.minus_Et));
    multiply(minus_F, X, shared.minus_Tb);
    wait_for(A, minus_F);
    shelve(depot.logits.at(head, spot.number()), narrow<fp16>(low(A)), shared.scratch[0]);
    step(depot.queries.of_tile.at(head, spot.number()), Q, narrow<fp16>(minus_F), shared);
  }
};

}  // namespace

void prepare_tiles(const Call& call, const Depot& depot, void* stream) {
  with_shape(call, depot, [&]<class T, int kWidth>() {
    launch(PrepareTile<T, kWidth>{TileKernel::of(call, depot)}, depot.tiles * depot.key_heads,
           stream);
  });
}

}  // namespace chunkwise::kernels::path::CW_RUNG
