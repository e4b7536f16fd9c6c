// The queries' backward kernel. It finds their gradients at the start of their tile and of their
// block, the gradient of the tile's own logits, and that of the gate's running sum G.
#include "cuda/io/running_sums.cuh"
#include "cuda/path/chunked/backward.cuh"
#include "cuda/path/chunked/floats.cuh"
#include "cuda/path/chunked/logits.cuh"
#include "cuda/tile/launch.cuh"
#include "cuda/tile/range.cuh"
#include "cuda/tile/sums.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

template <class T, int kWidth, class Consumer>
struct QueryGradients {
  const Workspace& workspace;
  Consumer& consumer;
  const TileCoord& tile_group;
  const Route<Direction::left>& route;
  ConsumerStorage<kWidth>& own;
  WarpMaxAbs& warp_max_abs;

  HalfOperand x[kWidth]{};
  RowGradients<kWidth> dx{};
  RowSums d_gate{};
  OwnQueries queries{};
  Pair lse{}, delta{};

  CW_DEVICE int number() const { return tile_group.number() + consumer.index(); }
  CW_DEVICE const QueryStats& prepared() const {
    return *workspace.query_stats.at(tile_group.head, number());
  }
  CW_DEVICE BackwardStats& stats() const {
    return *workspace.backward_stats.at(tile_group.head, number());
  }

  CW_DEVICE void start(const FloatTiles& kept_o) {
    Accumulator O[kWidth];
    const ChunkRows rows = tile_group.sequence.rows(tile_group.tile + consumer.index());
    unrolled<kWidth>([&](int c) { O[c] = kept_o.read(rows, tile_group.head, c); });
    queries = OwnQueries::of(prepared());
    if (const unsigned i = thread_index() % kGroup; i < sizeof(QueryStats) / sizeof(Piece)) {
      reinterpret_cast<Piece*>(&stats())[i] = reinterpret_cast<const Piece*>(&prepared())[i];
    }
    lse = own_rows(*workspace.lse.at(tile_group.head, number()));
    load_own_tile<T>(x, own, consumer);

    RowSums dO_dot_O;
    unrolled<kWidth>([&](int c) { dO_dot_O.add(widen(load(as<T>(own.values)[c])) * O[c]); });
    delta = dO_dot_O.own();
    store_own_rows(stats().lse, lse);
    store_own_rows(stats().lse_at_start, lse - queries.gates);
    store_own_rows(stats().delta, delta);
    for_own_rows({}, [&](int row, float /*unused*/) {
      stats().top_weight[row] = 0;
      stats().top_key[row] = -1;
    });
  }

  CW_DEVICE void start_step() {}

  CW_DEVICE void on_crossing(int s, ScaledRows<kWidth>& d_arrived) {
    if (s + 1 != route.tile_steps()) return;
    const float unit = d_arrived.to_one_unit(queries.units, warp_max_abs);
    if (thread_index() % kGroup == 0) *workspace.d_block_units.at(tile_group.head, number()) = unit;
    store_image(workspace.d_queries.of_block.at(tile_group.head, number()), d_arrived.rows,
                own.scratch);
  }

  CW_DEVICE void start_logits(Accumulator& S, int item) const {
    multiply_rows(S, x, consumer.vectors(item));
  }

  CW_DEVICE Meeting meet(int item, int /*head*/) const {
    return queries.meet(consumer.stats(item), workspace.gated);
  }

  CW_DEVICE Accumulator weights(Accumulator& S, const OtherTile& keys) const {
    queries.to_logits(S, consumer.stats(keys.item), keys.meeting, workspace.gated);
    const Accumulator P = probabilities(S);
    if (!keys.meeting.is_ordinary) record_top_keys(P, keys.tile);
    return P;
  }

  /// dS, ready to add to dx.
  CW_DEVICE HalfOperand d_logits(const Accumulator& P, const Accumulator& dP,
                                 const OtherTile& keys) {
    const bool is_ordinary = keys.meeting.is_ordinary;
    Accumulator dS = P * (dP - delta);  // (P4)
    // With this test around the others, the common case passes only one branch.
    if (!is_ordinary || workspace.gated) {
      if (!is_ordinary) dS = zero_where_certain(dS, P);
      if (workspace.gated) add_to_gates(dS, keys.tile);
      if (!is_ordinary) dS = dS * consumer.stats(keys.item).units.of_row;
    }
    return dx.round(dS);
  }

  CW_DEVICE void finish() {
    const Pair own_max = own_rows(prepared().own_max);
    const int item = consumer.wait_own();
    const Accumulator P = probabilities(own_logits(consumer.vectors(item)[0], own_max));
    const Accumulator dP = row_products(as<T>(own.values), consumer.values(item));
    const Accumulator dS = lower(zero_where_certain(P * (dP - delta), P));  // (P4)
    const Pair max_abs_with_keys = own_max_abs(dS * consumer.stats(item).units.of_row);
    consumer.release_after_loads(item);

    // A key with little attention gets its gradient only from small entries of dS. So each row's
    // max-abs goes to the top of float16's range, which keeps the most of them.
    const RowsInUnits<fp16> d_own(dS);
    GradientUnits& units = *workspace.d_query_units.at(tile_group.head, number());
    store_own_rows(units.of_logits, d_own.units);
    store_image(workspace.d_logits.at(tile_group.head, number()), d_own.rounded, own.scratch);
    const auto whole = dx.finish(max_abs_with_keys);
    store_own_rows(units.of_vectors, whole.units);
    store_image(workspace.d_queries.of_tile.at(tile_group.head, number()), whole.rows, own.scratch);
    if (!workspace.gated) return;

    finish_gates(dS, P);
  }

  /// Adds the tile's own logits to dG. A whole row of dS should sum to zero, so its sum is the
  /// error of `delta`. This takes that error out of the tile's own terms, and keys.cu takes it out
  /// of the earlier tiles'. (P23)
  CW_DEVICE void finish_gates(const Accumulator& dS, const Accumulator& P) {
    RowSums whole_rows = d_gate;
    whole_rows.add(dS);
    const Pair delta_error = whole_rows.own();
    store_own_rows(stats().delta_error, delta_error);
    add_to_gates(strict_lower(dS - delta_error * P), tile_group.tile + consumer.index());

    RowSums own_weight;
    own_weight.add(P);
    const Pair earlier_weight = Pair{1, 1} - own_weight.own();
    const Pair row_terms = d_gate.own() - delta_error * earlier_weight;
    for_own_rows(row_terms, [&](int row, float sum) {
      workspace.d_gates.at(tile_group.head, number()).add(row, sum);
    });
  }

  CW_DEVICE Accumulator probabilities(const Accumulator& logits) const {
    const Accumulator exponents = logits - lse;
    return make_tile([&](int i) { return fast_exp2(exponents.x[i]); });
  }

  /// Records each key that has over half of a query's attention. keys.cu moves the keys and not the
  /// queries, so it rounds differently, and could not find that weight if the logits are large.
  CW_DEVICE void record_top_keys(const Accumulator& P, int tile) const {
    const Pair weights = row_maxima(P);
    if (!any_lane(weights.first > 0.5f || weights.second > 0.5f)) return;
    const Accumulator gaps = P - weights;
    const Pair columns = row_maxima(
        make_tile([&](int i) { return gaps.x[i] == 0 ? static_cast<float>(column_of(i)) : 0.0f; }));
    for_own_rows(weights, [&](int row, float weight) {
      if (weight <= 0.5f) return;
      const float column = row == row_of(0) ? columns.first : columns.second;
      stats().top_weight[row] = weight;
      stats().top_key[row] = kTile * tile + static_cast<int>(column);
    });
  }

  /// A logit has G of its query minus G of its key, so dG gains the row sums of dS and loses the
  /// column sums. A whole row's sum is zero but for rounding, and yet is needed: dg is a running
  /// sum, in which only the very same terms cancel well enough.
  CW_DEVICE void add_to_gates(const Accumulator& dS, int tile) {
    d_gate.add(dS);
    const Sums sums = workspace.d_gates.at(tile_group.head, tile_group.sequence.first_tile + tile);
    const Pair columns = warp_column_sums(dS);
    sums.add(2 * lane(), -columns.first);
    sums.add(2 * lane() + 1, -columns.second);
  }
};

template <class T, int kWidth>
struct Queries : AttentionKernel<Direction::left, kWidth> {
  struct Shared {
    ConsumerStorage<kWidth> storage[kConsumers];
    PipelineBeside<kConsumers*(kWidth + 1), kWidth, KeyStats> pipeline;
    WarpMaxAbs warp_max_abs[kConsumers];
  };

  FloatTiles kept_o;

  CW_DEVICE void run(Shared& shared) const {
    this->template run_block<T>(
        shared.pipeline, [&]<class R>(R& consumer, const TileCoord& tile_group, auto route) {
          const int i = consumer.index();
          QueryGradients<T, kWidth, R> gradients{this->workspace,   consumer,
                                                 tile_group,        route,
                                                 shared.storage[i], shared.warp_max_abs[i]};
          gradients.start(kept_o);
          backward_mainloop<T>(*this, route, consumer, gradients);
          gradients.finish();
        });
  }
};

/// dg is the running sum of dG from the sequence's end, since g_t is in G_t and every later sum.
/// All of dG adds up to zero, so dg is also minus the sum over the earlier tokens. The side with
/// the smaller terms has the smaller rounding errors.
struct GateGradient {
  static constexpr bool kBackwards = true;

  Workspace workspace;
  Tokens dg;

  struct Sum {
    double terms, magnitudes;

    CW_DEVICE void operator+=(const Sum& other) {
      terms += other.terms;
      magnitudes += other.magnitudes;
    }
  };

  CW_DEVICE Sum get(const Position& at) const {
    const std::int64_t first_tile = 2 * workspace.sequences.first_chunk<kPairTokens>(at.sequence);
    const float dG =
        workspace.d_gates.at(at.head, first_tile + at.index / kTile).floats[at.index % kTile];
    return {dG, std::abs(dG)};
  }

  /// The first token's gate is in no logit.
  CW_DEVICE void set_given_total(const Position& at, const Sum& later, const Sum& total) const {
    const bool earlier_are_smaller = 2 * later.magnitudes > total.magnitudes;
    const double sum = earlier_are_smaller ? later.terms - total.terms : later.terms;
    at.set(dg, 0, at.index > 0 ? workspace.scale * static_cast<float>(sum) : 0.0f);
  }
};

}  // namespace

void backward_queries(const Call& call, const Workspace& workspace, const Tokens& kept_o,
                      void* stream) {
  with_shape(call, workspace, [&]<class T, int kWidth>() {
    launch(Queries<T, kWidth>{{workspace, TileLoader(call.d_o), TileLoader(call.v)},
                              FloatTiles(kept_o)},
           workspace.persistent_blocks(workspace.query_heads(), call), stream);
  });
}

void sum_gate_gradients(const Call& call, const Workspace& workspace, void* stream) {
  if (!workspace.gated) return;
  find_running_sums(GateGradient{workspace, call.dg}, call.sequences, workspace.query_heads(),
                    stream);
}

}  // namespace chunkwise::kernels::path::CW_RUNG
