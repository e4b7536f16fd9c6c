// The backward pass of prepare.cu: dq, dk, dw and dbeta, one tile at a time.
//
// With L = slow(W W'), Tb is both Ti diag(beta) and diag(beta) Tj, where Ti = (I + diag(beta) L)^-1
// and Tj = (I + L diag(beta))^-1. Keeping beta apart like this spares a division by it. A row x
// that crosses some of the steps, and whose gradient beyond them is a, has two numbers for each:
//
//     f = -w'x as x reaches the step        h = -w'a as a returns to it
//
// and then dx = a + sum of beta h w, dw = beta (h x + f a) + the terms of L, and dbeta = -f h. The
// queries, the rows of the matrix and the keys are all such rows. Z sums f h for each two steps.
// This is (P20) to (P22).
#include "cuda/path/chunked/steps.cuh"
#include "cuda/tile/launch.cuh"
#include "cuda/tile/sums.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

template <class T, int kWidth>
struct FinishTile : TileKernel {
  static constexpr int kBlocksPerSm = 2;

  /// If there is no room for the keys, they take the place of x each time that they are needed.
  static constexpr bool kKeepsKeys = kHopper || kWidth == 1;

  struct Shared {
    Tile W[kWidth], a[kWidth];
    Tile vectors[kKeepsKeys ? 2 : 1][kWidth];
    Tile minus_Ti, minus_Tj, Yt, dA;
    Tile f[1], h;
    Vector beta, d_beta;
    Barrier landed;

    CW_DEVICE auto& x() { return vectors[0]; }
    CW_DEVICE auto& K() { return vectors[kKeepsKeys ? 1 : 0]; }
  };

  struct Gradients {
    Accumulator Z{};
    Accumulator dW[kWidth]{};  ///< Without its factor beta, and the terms of L.
    Accumulator dY{};          ///< The keys' h through the tile's own logits.
  };

  ChunkMap dq, dk;
  FloatTiles dw;
  Tokens dbeta;

  CW_DEVICE void run(Shared& shared) const {
    const Spot spot = find_spot();
    if (!spot.exists()) return;
    const int first_head = spot.head * depot.group;
    Loader loader(shared.landed);
    loader.start([&](auto&& landed) {
      k.load(shared.K(), spot.rows(), spot.head, 0, landed);
      if constexpr (kKeepsKeys) load_queries(shared, spot, first_head, landed);
    });
    const Scales scales = depot.scales(spot.strip.sequence, spot.head);
    invert(shared, spot);
    loader.wait();
    convert_rows<T>(shared.K(), scales.k);
    publish();
    store(shared.Yt, narrow<fp16>(strictly_up(row_products(shared.K(), shared.W))));

    Gradients d;
    for (int head = first_head; head < first_head + depot.group; ++head) {
      if (head > first_head || !kKeepsKeys) {
        loader.load([&](auto&& landed) { load_queries(shared, spot, head, landed); });
      }
      through_queries(d, shared, loader, spot, head, scales);
    }
    for (int r = 0; r < kWidth; ++r) through_matrix(d, shared, spot, r);
    loader.load(
        [&](auto&& landed) { fetch(shared.a, depot.d_keys.at(spot.head, spot.number()), landed); });
    recall_keys(shared, loader, spot, scales);
    const Held weights = through_keys(d, shared);
    write_steps(d, shared, spot, scales.dw());
    write_keys(weights, shared, loader, spot, scales);
  }

  CW_DEVICE void load_queries(Shared& shared, const Spot& spot, int head, auto&& landed) const {
    q.load(shared.x(), spot.rows(), head, 0, landed);
    fetch(shared.a, depot.d_queries.of_tile.at(head, spot.number()), landed);
    fetch(shared.dA, depot.d_logits.at(head, spot.number()), landed);
  }

  CW_DEVICE void recall_keys(Shared& shared, Loader& loader, const Spot& spot,
                             const Scales& scales) const {
    if constexpr (kKeepsKeys) return;
    loader.load([&](auto&& landed) { k.load(shared.K(), spot.rows(), spot.head, 0, landed); });
    convert_rows<T>(shared.K(), scales.k);
    publish();
  }

  CW_DEVICE void invert(Shared& shared, const Spot& spot) const {
    const Accumulator N = read_steps(shared.W, shared.beta, spot);
    store(shared.minus_Ti, narrow<fp16>(-1 * invert_unit_lower(shared.beta * N, shared.f)));
    store(shared.minus_Tj, narrow<fp16>(-1 * invert_unit_lower(N * shared.beta, shared.f)));
  }

  /// Z += later' earlier, and dW += h' x + f' a.
  CW_DEVICE static void add_rows(Gradients& d, Shared& shared, const Tile (&x)[kWidth],
                                 const Tile& h, const Tile& later, const Tile& earlier) {
    publish();
    multiply_add(d.Z, transposed(later), earlier);
    multiply_add(d.dW, transposed(h), x);
    multiply_add(d.dW, transposed(shared.f[0]), shared.a);
    wait_for(d.Z, d.dW);
  }

  CW_DEVICE void through_queries(Gradients& d, Shared& shared, Loader& loader, const Spot& spot,
                                 int head, const Scales& scales) const {
    convert_rows<T>(shared.x(), scales.q);
    publish();
    const Held X = narrow<fp16>(low(row_products(shared.x(), shared.W)));
    store(shared.f[0], narrow<fp16>(product(X, shared.minus_Ti)));
    Accumulator along;
    multiply(along, shared.dA, shared.Yt);
    unrolled<kWidth>([&](int c) { multiply_add(along, shared.a[c], transposed(shared.W[c])); });
    wait_for(along);
    const Accumulator h = low(product(narrow<fp16>(along), transposed(shared.minus_Tj)));
    store(shared.h, narrow<fp16>(h));
    const Held weights = narrow<fp16>(h * shared.beta);
    add_rows(d, shared, shared.x(), shared.h, shared.f[0], shared.h);
    multiply_add(d.dY, transposed(shared.dA), shared.f[0]);

    recall_keys(shared, loader, spot, scales);
    Operand<T> dQ[kWidth];
    unrolled<kWidth>([&](int c) {
      Accumulator sum = widen(load(shared.a[c]));
      multiply_add(sum, weights, shared.W[c]);
      multiply_add(sum, shared.dA, shared.K()[c]);
      wait_for(sum, d.dY);
      dQ[c] = narrow<T>(scales.dq() * sum);
    });
    deliver(dQ, shared.x(), spot.rows(), head, dq);
  }

  /// Rows 64 r and on of the matrix, which are those of the identity after all the steps.
  CW_DEVICE void through_matrix(Gradients& d, Shared& shared, const Spot& spot, int r) const {
    const Sums d_matrix = depot.d_tile_matrices.at(spot.head, spot.number());
    sync_group();
    unrolled<kWidth>([&](int c) {
      store(transposed(shared.a[c]), narrow<fp16>(d_matrix.get_tile(c * kWidth + r)));
      store(shared.x()[c], narrow<fp16>(identity(c == r ? 1.0f : 0.0f)));
    });
    publish();
    store(shared.f[0], narrow<fp16>(product(transposed(shared.W[r]), shared.minus_Ti)));
    const Held along = narrow<fp16>(row_products(shared.a, shared.W));
    store(shared.h, narrow<fp16>(product(along, transposed(shared.minus_Tj))));
    add_rows(d, shared, shared.x(), shared.h, shared.f[0], shared.h);
  }

  /// The mirror image of the queries. Returns beta h.
  CW_DEVICE static Held through_keys(Gradients& d, Shared& shared) {
    store(shared.f[0], narrow<fp16>(product(shared.Yt, transposed(shared.minus_Tj))));
    const Held along = narrow<fp16>(row_products(shared.a, shared.W));
    const Accumulator h = product(along, shared.minus_Ti);
    store(shared.h, narrow<fp16>(h));
    const Accumulator whole_h = strictly_up(h + d.dY);  // Z has dY's part from the queries' side.
    store(shared.dA, narrow<fp16>(whole_h));
    const Held weights = narrow<fp16>(whole_h * shared.beta);
    add_rows(d, shared, shared.K(), shared.dA, shared.h, shared.f[0]);
    return weights;
  }

  CW_DEVICE void write_steps(Gradients& d, Shared& shared, const Spot& spot, float unit) const {
    RowSums diagonal;
    diagonal.add(identity(-unit) * d.Z);
    diagonal.store(shared.d_beta);
    const Tile& dL = shared.minus_Ti;
    store(shared.minus_Ti, narrow<fp16>(strictly_low(shared.beta * d.Z * shared.beta)));
    publish();
    unrolled<kWidth>([&](int c) { d.dW[c] = shared.beta * d.dW[c]; });
    multiply_add(d.dW, dL, shared.W);
    multiply_add(d.dW, transposed(dL), shared.W);
    wait_for(d.dW);
    unrolled<kWidth>([&](int c) { dw.write(spot.rows(), spot.head, c, unit * d.dW[c]); });
    if (warp_in_group() > 0) return;
    write_scalars(dbeta, spot.rows(), spot.head, shared.d_beta.pairs[lane()]);
  }

  /// There were no registers for dA' Q before, so the queries are loaded again.
  CW_DEVICE void write_keys(const Held& weights, Shared& shared, Loader& loader, const Spot& spot,
                            const Scales& scales) const {
    Accumulator dK[kWidth];
    unrolled<kWidth>([&](int c) { dK[c] = widen(load(shared.a[c])); });
    multiply_add(dK, weights, shared.W);
    wait_for(dK);
    for (int head = spot.head * depot.group; head < (spot.head + 1) * depot.group; ++head) {
      loader.load([&](auto&& landed) {
        q.load(shared.x(), spot.rows(), head, 0, landed);
        fetch(shared.dA, depot.d_logits.at(head, spot.number()), landed);
      });
      convert_rows<T>(shared.x(), scales.q);
      publish();
      multiply_add(dK, transposed(shared.dA), shared.x());
      wait_for(dK);
    }
    Operand<T> rounded[kWidth];
    narrow_rows(rounded, dK, scales.dk());
    deliver(rounded, shared.a, spot.rows(), spot.head, dk);
  }
};

}  // namespace

void finish_tiles(const Call& call, const Depot& depot, void* stream) {
  with_shape(call, depot, [&]<class T, int kWidth>() {
    launch(FinishTile<T, kWidth>{TileKernel::of(call, depot), ChunkMap(call.dq), ChunkMap(call.dk),
                                 FloatTiles(call.dw), call.dbeta},
           depot.tiles * depot.key_heads, stream);
  });
}

}  // namespace chunkwise::kernels::path::CW_RUNG
