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
//
// f and h are found in float16, each row in its own unit. A sum over rows cannot keep those units
// apart, so its operands have the inputs' type, T: see StepSums.
#include <numbers>
#include <type_traits>

#include "cuda/path/chunked/step_sums.cuh"
#include "cuda/path/chunked/steps.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

/// The walks leave this out of dk, dw and dbeta, as their queries have the scale to base 2.
constexpr float kFromBaseTwo = std::numbers::ln2_v<float>;

/// sum += left right, for a left factor of any size.
template <class T>
CW_DEVICE void add_product(Accumulator& sum, const Accumulator& left, const SharedTile<T>& right) {
  if constexpr (std::is_same_v<T, bf16>) {
    multiply_add(sum, narrow<T>(left), right);
    wait_for(sum);
  } else {
    const Pair units = unit_of(row_max_abs(own_max_abs(left)));
    sum = sum + units * product(narrow<T>(per(units) * left), right);
  }
}

template <class T, int kWidth>
struct FinishTile : TileKernel {
  static constexpr int kBlocksPerSm = 2;

  /// If there is no room for the keys, they take the place of x each time that they are needed.
  static constexpr bool kKeepsKeys = kHopper || kWidth == 1;

  struct Shared {
    Tile W[kWidth], a[kWidth];
    Tile vectors[kKeepsKeys ? 2 : 1][kWidth];
    Tile Ti, Tj, Yt;  ///< Each of the first two is found with the next for scratch.
    Tile dA[1];
    SharedTile<T> f, h;
    Vector beta, key_units;
    Vector query_weights;  ///< The unit of a row of dA, times that of its query.
    WarpMaxAbs peaks[2];
    Barrier full;

    CW_DEVICE auto& x() { return vectors[0]; }
    CW_DEVICE auto& K() { return vectors[kKeepsKeys ? 1 : 0]; }
  };

  TileLoader dq, dk;
  FloatTiles dw;
  Tokens dbeta;

  CW_DEVICE void run(Shared& shared) const {
    const Spot spot = find_spot();
    if (!spot.exists()) return;
    const int first_head = spot.head * depot.group;
    SerialProducer loader(shared.full);
    loader.start([&](auto&& full) {
      k.load(shared.K(), spot.rows(), spot.head, 0, full);
      if constexpr (kKeepsKeys) load_queries(shared, spot, first_head, full);
    });
    invert(shared, spot);
    loader.wait();
    const auto K = normalize_in_place(shared.K());
    store_own_rows(shared.key_units, K.units);
    store(shared.Yt, narrow<fp16>(strict_upper(row_products(K.rows, shared.W))));
    publish();

    StepSums<T, kWidth> sums{shared.peaks[0]};
    Accumulator dY{};  // The keys' h through the tile's own logits.
    for (int head = first_head; head < first_head + depot.group; ++head) {
      if (head > first_head || !kKeepsKeys) {
        loader.load([&](auto&& full) { load_queries(shared, spot, head, full); });
      }
      through_queries(sums, dY, shared, loader, spot, head);
    }
    for (int r = 0; r < kWidth; ++r) through_matrix(sums, shared, spot, r);
    const Pair d_key_units = own_rows(*depot.d_key_units.at(spot.head, spot.number()));
    loader.load(
        [&](auto&& full) { fetch(shared.a, depot.d_keys.at(spot.head, spot.number()), full); });
    recall_keys(shared, loader, spot);
    Accumulator dK[kWidth];
    through_keys(sums, dY, dK, shared, d_key_units);
    write_steps(sums, shared, spot);
    write_keys(dK, shared, loader, spot);
  }

  CW_DEVICE void load_queries(Shared& shared, const Spot& spot, int head, auto&& full) const {
    load_own_logits(shared, spot, head, full);
    fetch(shared.a, depot.d_queries.of_tile.at(head, spot.number()), full);
  }

  CW_DEVICE void load_own_logits(Shared& shared, const Spot& spot, int head, auto&& full) const {
    q.load(shared.x(), spot.rows(), head, 0, full);
    fetch(shared.dA, depot.d_logits.at(head, spot.number()), full);
  }

  /// Divides the caller's rows by their units. They keep their type, and a float16 copy returns.
  CW_DEVICE static ScaledRows<kWidth> normalize_in_place(Tile (&tiles)[kWidth]) {
    const auto x = read_rows<T>(tiles);
    unrolled<kWidth>([&](int c) { store(as<T>(tiles)[c], narrow<T>(widen(x.rows[c]))); });
    return x;
  }

  /// The same for the queries, whose units it gives the scale. It also writes `query_weights`.
  CW_DEVICE ScaledRows<kWidth> normalize_queries(Shared& shared, Pair dA_units) const {
    auto Q = normalize_in_place(shared.x());
    Q.units = depot.scale_to_base_two() * Q.units;
    store_own_rows(shared.query_weights, dA_units * Q.units);
    return Q;
  }

  CW_DEVICE void recall_keys(Shared& shared, SerialProducer& loader, const Spot& spot) const {
    if constexpr (kKeepsKeys) return;
    loader.load([&](auto&& full) { k.load(shared.K(), spot.rows(), spot.head, 0, full); });
    normalize_in_place(shared.K());
    publish();
  }

  /// Their errors do not pass from tile to tile, so one term is enough here.
  CW_DEVICE void invert(Shared& shared, const Spot& spot) const {
    const auto [N, diagonal] = read_steps(shared.W, shared.beta, spot);
    const auto with_next = [](Tile& tile) -> auto& { return reinterpret_cast<Tile(&)[2]>(tile); };
    invert_lower</*kTerms=*/1>(with_next(shared.Ti), shared.beta * N, diagonal);
    invert_lower</*kTerms=*/1>(with_next(shared.Tj), N * shared.beta, diagonal);
  }

  /// The gradient of the tile's own logits, as a factor of the normalized keys ...
  CW_DEVICE static Accumulator dA_for_keys(const Shared& shared, Pair dA_units) {
    return dA_units * widen(load(shared.dA[0])) * shared.key_units;
  }

  /// ... and transposed, as a factor of the normalized queries.
  CW_DEVICE static Accumulator dA_for_queries(const Shared& shared) {
    return widen(load(transposed(shared.dA[0]))) * shared.query_weights;
  }

  CW_DEVICE void through_queries(StepSums<T, kWidth>& sums, Accumulator& dY, Shared& shared,
                                 SerialProducer& loader, const Spot& spot, int head) const {
    const GradientUnits& shelved = *depot.d_query_units.at(head, spot.number());
    const Pair units = own_rows(shelved.of_vectors);
    const Pair dA_units = own_rows(shelved.of_logits);
    const auto Q = normalize_queries(shared, dA_units);
    const Held X = narrow<fp16>(lower(row_products(Q.rows, shared.W)));
    store(shared.f, narrow<T>(-1 * product(X, shared.Ti)));

    Held a[kWidth];
    load_rows(a, shared.a);
    Accumulator along;
    multiply(along, narrow<fp16>(per(units) * dA_for_keys(shared, dA_units)), shared.Yt);
    unrolled<kWidth>([&](int c) { multiply_add(along, a[c], transposed(shared.W[c])); });
    wait_for(along);
    const Accumulator h = lower(-1 * product(narrow<fp16>(along), transposed(shared.Tj)));
    const Held beta_h = narrow<fp16>(h * shared.beta);

    const Pair weights = sums.admit(Q.units * units);
    store(shared.h, narrow<T>(weights * h));
    store_weighted(shared, weights, a);
    sums.add({as<T>(shared.x()), as<T>(shared.a), shared.f, shared.h}, shared.f, shared.h);
    add_product(dY, dA_for_queries(shared), shared.f);

    recall_keys(shared, loader, spot);
    Operand<T> dQ[kWidth];
    unrolled<kWidth>([&](int c) {
      Accumulator sum = widen(a[c]);
      multiply_add(sum, beta_h, shared.W[c]);
      wait_for(sum);
      sum = units * sum;
      add_product(sum, dA_for_keys(shared, dA_units), as<T>(shared.K())[c]);
      dQ[c] = narrow<T>(depot.scale * sum);
    });
    deliver(dQ, shared.x(), spot.rows(), head, dq);
  }

  CW_DEVICE static void store_weighted(Shared& shared, Pair weights, const Held (&a)[kWidth]) {
    unrolled<kWidth>([&](int c) { store(as<T>(shared.a)[c], narrow<T>(weights * widen(a[c]))); });
  }

  /// Rows 64 r and on of the matrix, which are those of the identity after all the steps.
  CW_DEVICE void through_matrix(StepSums<T, kWidth>& sums, Shared& shared, const Spot& spot,
                                int r) const {
    const Sums d_matrix = depot.d_tile_matrices.at(spot.head, spot.number());
    Accumulator columns[kWidth];
    unrolled<kWidth>([&](int c) { columns[c] = d_matrix.get_tile(c * kWidth + r); });
    const float unit = unit_of(group_max_abs(own_max_abs(columns), shared.peaks[1]));
    unrolled<kWidth>([&](int c) {  // Past that barrier, no warp still reads a or x.
      store(transposed(shared.a[c]), narrow<fp16>(per(unit) * columns[c]));
      store(as<T>(shared.x())[c], narrow<T>(identity(c == r ? 1.0f : 0.0f)));
    });
    sync_group();  // a is complete.
    store(shared.f, narrow<T>(-1 * product(transposed(shared.W[r]), shared.Ti)));

    Held a[kWidth];
    load_rows(a, shared.a);
    const Held along = narrow<fp16>(row_products(a, shared.W));
    const Pair weights = sums.admit({unit, unit});
    store(shared.h, narrow<T>(-1 * weights * product(along, transposed(shared.Tj))));
    store_weighted(shared, weights, a);
    sums.add({as<T>(shared.x()), as<T>(shared.a), shared.f, shared.h}, shared.f, shared.h);
  }

  /// The mirror image of the queries. dK gets all but its term dA' Q.
  CW_DEVICE static void through_keys(StepSums<T, kWidth>& sums, const Accumulator& dY,
                                     Accumulator (&dK)[kWidth], Shared& shared, Pair units) {
    store(shared.f, narrow<T>(-1 * product(shared.Yt, transposed(shared.Tj))));
    Held a[kWidth];
    load_rows(a, shared.a);
    const Held along = narrow<fp16>(row_products(a, shared.W));
    const Accumulator h = -1 * units * product(along, shared.Ti);
    const Accumulator whole_h = strict_upper(h + dY);  // Z has dY's part from the queries' side.

    const Pair whole_units = max_of(units, unit_of(row_max_abs(own_max_abs(whole_h))));
    const Pair weights = sums.admit(own_rows(shared.key_units) * whole_units) * per(whole_units);
    auto& whole_h_tile = as<T>(shared.dA)[0];
    store(shared.h, narrow<T>(weights * h));
    store(whole_h_tile, narrow<T>(weights * whole_h));
    store_weighted(shared, weights * units, a);
    const Held beta_h = narrow<fp16>(per(whole_units) * whole_h * shared.beta);
    sums.add({as<T>(shared.K()), as<T>(shared.a), shared.f, whole_h_tile}, shared.h, shared.f);

    unrolled<kWidth>(
        [&](int c) { dK[c] = whole_units * product(beta_h, shared.W[c]) + units * widen(a[c]); });
  }

  CW_DEVICE void write_steps(StepSums<T, kWidth>& sums, Shared& shared, const Spot& spot) const {
    const ChunkRows rows = spot.rows();
    for_own_rows(-kFromBaseTwo * sums.unit * diagonal_of(sums.Z), [&](int t, float d_beta) {
      if (t < rows.count) dbeta.set(dbeta.row(rows.batch, rows.first + t, spot.head), d_beta);
    });
    sync_group();  // No warp still reads W or h.
    const auto& W = as<T>(shared.W);
    if constexpr (!std::is_same_v<T, fp16>) {
      unrolled<kWidth>(
          [&](int c) { store(as<T>(shared.W)[c], narrow<T>(widen(load(shared.W[c])))); });
    }
    sums.finish(shared.beta, W, shared.h);
    unrolled<kWidth>(
        [&](int c) { dw.write(rows, spot.head, c, kFromBaseTwo * sums.unit * sums.dW[c]); });
  }

  /// There were no registers for dA' Q before, so the queries are loaded again.
  CW_DEVICE void write_keys(Accumulator (&dK)[kWidth], Shared& shared, SerialProducer& loader,
                            const Spot& spot) const {
    for (int head = spot.head * depot.group; head < (spot.head + 1) * depot.group; ++head) {
      const Pair dA_units = own_rows(depot.d_query_units.at(head, spot.number())->of_logits);
      loader.load([&](auto&& full) { load_own_logits(shared, spot, head, full); });
      normalize_queries(shared, dA_units);
      publish();
      const Accumulator dAt = dA_for_queries(shared);
      unrolled<kWidth>([&](int c) { add_product(dK[c], dAt, as<T>(shared.x())[c]); });
    }
    Operand<T> rounded[kWidth];
    narrow_rows(rounded, dK, kFromBaseTwo);
    deliver(rounded, shared.a, spot.rows(), spot.head, dk);
  }
};

}  // namespace

void finish_tiles(const Call& call, const Depot& depot, void* stream) {
  with_shape(call, depot, [&]<class T, int kWidth>() {
    launch(FinishTile<T, kWidth>{TileKernel::of(call, depot), TileLoader(call.dq),
                                 TileLoader(call.dk), FloatTiles(call.dw), call.dbeta},
           depot.tiles * depot.key_heads, stream);
  });
}

}  // namespace chunkwise::kernels::path::CW_RUNG
