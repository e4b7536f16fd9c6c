// The backward pass of prepare.cu: dq, dk, dw and dbeta, one tile at a time.
//
// With L = strict_lower(W W'), Tb is both Ti diag(beta) and diag(beta) Tj, where
//
//     Ti = (I + diag(beta) L)^-1            Tj = (I + L diag(beta))^-1
//
// Using both avoids a division by beta. Take a row x that passes through some of the steps H, and
// whose gradient after them is a. It has two numbers for each step:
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

/// The stored queries include log2(e), so dk, dw and dbeta need this factor.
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

  /// Whether shared memory has room for the keys. If not, they are reloaded over x when needed.
  static constexpr bool kKeepsKeys = kHopper || kWidth == 1;

  struct Shared {
    Tile W[kWidth], a[kWidth];
    Tile vectors[kKeepsKeys ? 2 : 1][kWidth];
    Tile Ti, Tj, Yt;
    Tile dA[1];
    SharedTile<T> f, h;
    Vector beta, key_units;
    Vector query_weights;  ///< The unit of a row of dA, times that of its query.
    WarpMaxAbs warp_max_abs[2];
    Barrier full;

    CW_DEVICE auto& x() { return vectors[0]; }
    CW_DEVICE auto& K() { return vectors[kKeepsKeys ? 1 : 0]; }
  };

  TileLoader dq, dk;
  FloatTiles dw;
  Tokens dbeta;

  CW_DEVICE void run(Shared& shared) const {
    const TileCoord coord = find_coord();
    if (!coord.exists()) return;
    const int first_head = coord.head * workspace.group;
    SerialProducer producer(shared.full);
    producer.start([&](auto&& full) {
      k.load(shared.K(), coord.rows(), coord.head, 0, full);
      if constexpr (kKeepsKeys) load_queries(shared, coord, first_head, full);
    });
    invert(shared, coord);
    producer.wait();
    const auto K = normalize_in_place(shared.K());
    store_own_rows(shared.key_units, K.units);
    store(shared.Yt, narrow<fp16>(strict_upper(row_products(K.rows, shared.W))));
    publish();

    StepSums<T, kWidth> sums{shared.warp_max_abs[0]};
    Accumulator dY{};  // The keys' h through the tile's own logits.
    for (int head = first_head; head < first_head + workspace.group; ++head) {
      if (head > first_head || !kKeepsKeys) {
        producer.load([&](auto&& full) { load_queries(shared, coord, head, full); });
      }
      through_queries(sums, dY, shared, producer, coord, head);
    }
    for (int r = 0; r < kWidth; ++r) through_matrix(sums, shared, coord, r);
    const Pair d_key_units = own_rows(*workspace.d_key_units.at(coord.head, coord.number()));
    producer.load([&](auto&& full) {
      fetch(shared.a, workspace.d_keys.at(coord.head, coord.number()), full);
    });
    reload_keys(shared, producer, coord);
    Accumulator dK[kWidth];
    through_keys(sums, dY, dK, shared, d_key_units);
    write_steps(sums, shared, coord);
    write_keys(dK, shared, producer, coord);
  }

  CW_DEVICE void load_queries(Shared& shared, const TileCoord& coord, int head, auto&& full) const {
    load_own_logits(shared, coord, head, full);
    fetch(shared.a, workspace.d_queries.of_tile.at(head, coord.number()), full);
  }

  CW_DEVICE void load_own_logits(Shared& shared, const TileCoord& coord, int head,
                                 auto&& full) const {
    q.load(shared.x(), coord.rows(), head, 0, full);
    fetch(shared.dA, workspace.d_logits.at(head, coord.number()), full);
  }

  /// Divides the caller's rows by their units, in place and in type T. Returns a float16 copy.
  CW_DEVICE static ScaledRows<kWidth> normalize_in_place(Tile (&tiles)[kWidth]) {
    const auto x = read_rows<T>(tiles);
    unrolled<kWidth>([&](int c) { store(as<T>(tiles)[c], narrow<T>(widen(x.rows[c]))); });
    return x;
  }

  /// The same for the queries. The returned units include the scale. Also writes `query_weights`.
  CW_DEVICE ScaledRows<kWidth> normalize_queries(Shared& shared, Pair dA_units) const {
    auto Q = normalize_in_place(shared.x());
    Q.units = workspace.scale_to_base_two() * Q.units;
    store_own_rows(shared.query_weights, dA_units * Q.units);
    return Q;
  }

  CW_DEVICE void reload_keys(Shared& shared, SerialProducer& producer,
                             const TileCoord& coord) const {
    if constexpr (kKeepsKeys) return;
    producer.load([&](auto&& full) { k.load(shared.K(), coord.rows(), coord.head, 0, full); });
    normalize_in_place(shared.K());
    publish();
  }

  /// Finds Ti and Tj. Their errors stay within this tile, so one 16-bit term is enough for each.
  CW_DEVICE void invert(Shared& shared, const TileCoord& coord) const {
    const auto [N, diagonal] = read_steps(shared.W, shared.beta, coord);
    invert_lower(alone(shared.Ti), shared.beta * N, diagonal);
    invert_lower(alone(shared.Tj), N * shared.beta, diagonal);
  }

  /// dA, the gradient of the tile's own logits, scaled to multiply the normalized keys.
  CW_DEVICE static Accumulator dA_for_keys(const Shared& shared, Pair dA_units) {
    return dA_units * widen(load(shared.dA[0])) * shared.key_units;
  }

  /// dA', scaled to multiply the normalized queries.
  CW_DEVICE static Accumulator dA_for_queries(const Shared& shared) {
    return widen(load(transposed(shared.dA[0]))) * shared.query_weights;
  }

  CW_DEVICE void through_queries(StepSums<T, kWidth>& sums, Accumulator& dY, Shared& shared,
                                 SerialProducer& producer, const TileCoord& coord, int head) const {
    const GradientUnits& d_units = *workspace.d_query_units.at(head, coord.number());
    const Pair units = own_rows(d_units.of_vectors);
    const Pair dA_units = own_rows(d_units.of_logits);
    const auto Q = normalize_queries(shared, dA_units);
    const HalfOperand X = narrow<fp16>(lower(row_products(Q.rows, shared.W)));
    store(shared.f, narrow<T>(-1 * product(X, shared.Ti)));

    HalfOperand a[kWidth];
    load_rows(a, shared.a);
    Accumulator along;
    multiply(along, narrow<fp16>(per(units) * dA_for_keys(shared, dA_units)), shared.Yt);
    unrolled<kWidth>([&](int c) { multiply_add(along, a[c], transposed(shared.W[c])); });
    wait_for(along);
    const Accumulator h = lower(-1 * product(narrow<fp16>(along), transposed(shared.Tj)));
    const HalfOperand beta_h = narrow<fp16>(h * shared.beta);

    const Pair weights = sums.fit_unit(Q.units * units);
    store(shared.h, narrow<T>(weights * h));
    store_weighted(shared, weights, a);
    sums.add({as<T>(shared.x()), as<T>(shared.a), shared.f, shared.h}, shared.f, shared.h);
    add_product(dY, dA_for_queries(shared), shared.f);

    reload_keys(shared, producer, coord);
    Operand<T> dQ[kWidth];
    unrolled<kWidth>([&](int c) {
      Accumulator sum = widen(a[c]);
      multiply_add(sum, beta_h, shared.W[c]);
      wait_for(sum);
      sum = units * sum;
      add_product(sum, dA_for_keys(shared, dA_units), as<T>(shared.K())[c]);
      dQ[c] = narrow<T>(workspace.scale * sum);
    });
    store_output(dQ, shared.x(), coord.rows(), head, dq);
  }

  CW_DEVICE static void store_weighted(Shared& shared, Pair weights,
                                       const HalfOperand (&a)[kWidth]) {
    unrolled<kWidth>([&](int c) { store(as<T>(shared.a)[c], narrow<T>(weights * widen(a[c]))); });
  }

  /// Adds the terms of rows 64 r to 64 r + 63 of the tile's matrix. Those are rows of the identity
  /// that have passed through all the steps.
  CW_DEVICE void through_matrix(StepSums<T, kWidth>& sums, Shared& shared, const TileCoord& coord,
                                int r) const {
    const Sums d_matrix = workspace.d_tile_matrices.at(coord.head, coord.number());
    Accumulator columns[kWidth];
    unrolled<kWidth>([&](int c) { columns[c] = d_matrix.get_tile(c * kWidth + r); });
    const float unit = unit_of(group_max_abs(own_max_abs(columns), shared.warp_max_abs[1]));
    unrolled<kWidth>([&](int c) {  // Past that barrier, no warp still reads a or x.
      store(transposed(shared.a[c]), narrow<fp16>(per(unit) * columns[c]));
      store(as<T>(shared.x())[c], narrow<T>(identity(c == r ? 1.0f : 0.0f)));
    });
    sync_group();  // a is complete.
    store(shared.f, narrow<T>(-1 * product(transposed(shared.W[r]), shared.Ti)));

    HalfOperand a[kWidth];
    load_rows(a, shared.a);
    const HalfOperand along = narrow<fp16>(row_products(a, shared.W));
    const Pair weights = sums.fit_unit({unit, unit});
    store(shared.h, narrow<T>(-1 * weights * product(along, transposed(shared.Tj))));
    store_weighted(shared, weights, a);
    sums.add({as<T>(shared.x()), as<T>(shared.a), shared.f, shared.h}, shared.f, shared.h);
  }

  /// Adds the keys' terms, as through_queries() does the queries'. dK gets all but its term dA' Q.
  CW_DEVICE static void through_keys(StepSums<T, kWidth>& sums, const Accumulator& dY,
                                     Accumulator (&dK)[kWidth], Shared& shared, Pair units) {
    store(shared.f, narrow<T>(-1 * product(shared.Yt, transposed(shared.Tj))));
    HalfOperand a[kWidth];
    load_rows(a, shared.a);
    const HalfOperand along = narrow<fp16>(row_products(a, shared.W));
    const Accumulator h = -1 * units * product(along, shared.Ti);
    const Accumulator whole_h = strict_upper(h + dY);  // Z has dY's part from the queries' side.

    const Pair whole_units = max_of(units, unit_of(row_max_abs(own_max_abs(whole_h))));
    const Pair weights = sums.fit_unit(own_rows(shared.key_units) * whole_units) * per(whole_units);
    auto& whole_h_tile = as<T>(shared.dA)[0];
    store(shared.h, narrow<T>(weights * h));
    store(whole_h_tile, narrow<T>(weights * whole_h));
    store_weighted(shared, weights * units, a);
    const HalfOperand beta_h = narrow<fp16>(per(whole_units) * whole_h * shared.beta);
    sums.add({as<T>(shared.K()), as<T>(shared.a), shared.f, whole_h_tile}, shared.h, shared.f);

    unrolled<kWidth>(
        [&](int c) { dK[c] = whole_units * product(beta_h, shared.W[c]) + units * widen(a[c]); });
  }

  CW_DEVICE void write_steps(StepSums<T, kWidth>& sums, Shared& shared,
                             const TileCoord& coord) const {
    const ChunkRows rows = coord.rows();
    for_own_rows(-kFromBaseTwo * sums.unit * diagonal_of(sums.Z), [&](int t, float d_beta) {
      if (t < rows.count) dbeta.set(dbeta.row(rows.batch, rows.first + t, coord.head), d_beta);
    });
    sync_group();  // No warp still reads W or h.
    const auto& W = as<T>(shared.W);
    if constexpr (!std::is_same_v<T, fp16>) {
      unrolled<kWidth>(
          [&](int c) { store(as<T>(shared.W)[c], narrow<T>(widen(load(shared.W[c])))); });
    }
    sums.finish(shared.beta, W, shared.h);
    unrolled<kWidth>(
        [&](int c) { dw.write(rows, coord.head, c, kFromBaseTwo * sums.unit * sums.dW[c]); });
  }

  /// Adds dA' Q and stores dk. There were no registers for that term before, so Q is loaded again.
  CW_DEVICE void write_keys(Accumulator (&dK)[kWidth], Shared& shared, SerialProducer& producer,
                            const TileCoord& coord) const {
    for (int head = coord.head * workspace.group; head < (coord.head + 1) * workspace.group;
         ++head) {
      const Pair dA_units = own_rows(workspace.d_query_units.at(head, coord.number())->of_logits);
      producer.load([&](auto&& full) { load_own_logits(shared, coord, head, full); });
      normalize_queries(shared, dA_units);
      publish();
      const Accumulator dAt = dA_for_queries(shared);
      unrolled<kWidth>([&](int c) { add_product(dK[c], dAt, as<T>(shared.x())[c]); });
    }
    Operand<T> rounded[kWidth];
    narrow_rows(rounded, dK, kFromBaseTwo);
    store_output(rounded, shared.a, coord.rows(), coord.head, dk);
  }
};

}  // namespace

void finish_tiles(const Call& call, const Workspace& workspace, void* stream) {
  with_shape(call, workspace, [&]<class T, int kWidth>() {
    launch(FinishTile<T, kWidth>{TileKernel::of(call, workspace), TileLoader(call.dq),
                                 TileLoader(call.dk), FloatTiles(call.dw), call.dbeta},
           workspace.tiles * workspace.key_heads, stream);
  });
}

}  // namespace chunkwise::kernels::path::CW_RUNG
