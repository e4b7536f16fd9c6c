// The backward walk of the queries. It finds their gradients at the start of their tile and of
// their block, the gradient of the tile's own logits, and that of the gate's running sum.
#include "cuda/io/running_sums.cuh"
#include "cuda/path/chunked/floats.cuh"
#include "cuda/path/chunked/logits.cuh"
#include "cuda/path/chunked/retrace.cuh"
#include "cuda/tile/launch.cuh"
#include "cuda/tile/sums.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

template <class T, int kWidth, class Reader>
struct QueryWalker {
  const Depot& depot;
  Reader& reader;
  const Spot& party;
  const Route<Way::left>& route;
  Baggage<kWidth>& own;
  WarpMaxAbs& peaks;

  Held x[kWidth]{};
  RowGradients<kWidth> dx{};
  RowSums d_gate{};
  OwnQueries queries{};
  Pair lse{}, delta{};

  CW_DEVICE int number() const { return party.number() + reader.walker(); }
  CW_DEVICE QueryNotes& notes() const { return *depot.query_notes.at(party.head, number()); }

  CW_DEVICE void start(const FloatTiles& kept_o) {
    Accumulator O[kWidth];
    const ChunkRows rows = party.strip.rows(party.tile + reader.walker());
    unrolled<kWidth>([&](int c) { O[c] = kept_o.read(rows, party.head, c); });
    queries = OwnQueries::of(notes());
    lse = own_rows(*depot.lse.at(party.head, number()));
    set_out<T>(x, own, reader);

    RowSums dO_dot_O;
    unrolled<kWidth>([&](int c) { dO_dot_O.add(widen(load(as<T>(own.values)[c])) * O[c]); });
    delta = dO_dot_O.own();
    store_own_rows(notes().lse, lse);
    store_own_rows(notes().lse_at_start, lse - queries.gates);
    store_own_rows(notes().delta, delta);
    for_own_rows({}, [&](int row, float /*unused*/) {
      notes().top_weight[row] = 0;
      notes().top_key[row] = -1;
    });
  }

  CW_DEVICE void arrive() {}

  CW_DEVICE void crossed(int l, ScaledRows<kWidth>& d_arrived) {
    if (l + 1 != route.tile_legs()) return;
    const float unit = d_arrived.to_one_unit(queries.units, peaks);
    if (thread_index() % kGroup == 0) *depot.d_block_units.at(party.head, number()) = unit;
    shelve(depot.d_queries.of_block.at(party.head, number()), d_arrived.rows, own.scratch);
  }

  CW_DEVICE void meet(int item, int tile, int /*head*/) {
    const KeyNotes& keys = reader.notes(item);
    Accumulator S;
    Accumulator dP;
    multiply_rows(S, x, reader.vectors(item));
    multiply_rows(dP, as<T>(own.values), reader.values(item));
    const bool ordinary = queries.are_ordinary_with(keys);
    wait_for<kWidth>(S);
    queries.to_logits(S, keys, depot.gated);
    const Accumulator P = probabilities(S);
    wait_for(dP);
    Accumulator dS = P * (dP - delta);  // (P4)
    if (!ordinary) {
      note_top_keys(P, tile);
      dS = zero_where_certain(dS, P);
    }
    if (depot.gated) add_to_gates(dS, tile);
    if (!ordinary) dS = dS * keys.units.of_row;
    dx.start_adding(dS, reader.vectors(item));
    wait_for(dx.sums);
  }

  CW_DEVICE void finish() {
    const Pair own_peak = own_rows(notes().own_peak);
    const int item = reader.take_own();
    const Accumulator P = probabilities(own_logits(reader.vectors(item)[0], own_peak));
    const Accumulator dP = row_products(as<T>(own.values), reader.values(item));
    const Accumulator dS = lower(zero_where_certain(P * (dP - delta), P));  // (P4)
    const Pair peaks_with_keys = own_max_abs(dS * reader.notes(item).units.of_row);
    reader.release_after_loads(item);

    // A row's small entries are all that the keys which it slights get from it, so its peak goes to
    // the top of float16's range.
    constexpr float kHeadroom = 0x1p-14f;
    GradientUnits& units = *depot.d_query_units.at(party.head, number());
    const Pair logit_units = unit_of(kHeadroom * row_max_abs(own_max_abs(dS)));
    store_own_rows(units.of_logits, logit_units);
    shelve(depot.d_logits.at(party.head, number()), narrow<fp16>(per(logit_units) * dS),
           own.scratch);
    const auto whole = dx.finish(peaks_with_keys);
    store_own_rows(units.of_vectors, whole.units);
    shelve(depot.d_queries.of_tile.at(party.head, number()), whole.rows, own.scratch);
    if (!depot.gated) return;

    add_to_gates(strict_lower(dS), party.tile + reader.walker());
    for_own_rows(d_gate.own(),
                 [&](int row, float sum) { depot.d_gates.at(party.head, number()).add(row, sum); });
  }

  CW_DEVICE Accumulator probabilities(const Accumulator& logits) const {
    const Accumulator exponents = logits - lse;
    return make_tile([&](int i) { return fast_exp2(exponents.x[i]); });
  }

  /// The keys' walk moves other vectors, and so rounds otherwise. If logits are large, it could not
  /// find the weight of a query's top key by itself.
  CW_DEVICE void note_top_keys(const Accumulator& P, int tile) const {
    const Pair weights = row_maxima(P);
    if (!any_lane(weights.first > 0.5f || weights.second > 0.5f)) return;
    const Accumulator gaps = P - weights;
    const Pair columns = row_maxima(
        make_tile([&](int i) { return gaps.x[i] == 0 ? static_cast<float>(column_of(i)) : 0.0f; }));
    for_own_rows(weights, [&](int row, float weight) {
      if (weight <= 0.5f) return;
      const float column = row == row_of(0) ? columns.first : columns.second;
      notes().top_weight[row] = weight;
      notes().top_key[row] = kTile * tile + static_cast<int>(column);
    });
  }

  /// A logit has G of its query less G of its key. A row's sum is zero but for rounding, and yet is
  /// needed: dg is a running sum, in which only the very same terms cancel well enough.
  CW_DEVICE void add_to_gates(const Accumulator& dS, int tile) {
    d_gate.add(dS);
    const Sums sums = depot.d_gates.at(party.head, party.strip.first_tile + tile);
    const Pair columns = warp_column_sums(dS);
    sums.add(2 * lane(), -columns.first);
    sums.add(2 * lane() + 1, -columns.second);
  }
};

template <class T, int kWidth>
struct Queries : Walk<Way::left, kWidth> {
  struct Shared {
    Baggage<kWidth> baggage[kWalkers];
    PipeBeside<kWalkers*(kWidth + 1), kWidth, KeyNotes> pipe;
    WarpMaxAbs peaks[kWalkers];
  };

  FloatTiles kept_o;

  CW_DEVICE void run(Shared& shared) const {
    this->template walk<T>(shared.pipe, [&]<class R>(R& reader, const Spot& party, auto route) {
      const int i = reader.walker();
      QueryWalker<T, kWidth, R> walker{this->depot,       reader,         party, route,
                                       shared.baggage[i], shared.peaks[i]};
      walker.start(kept_o);
      retrace(*this, route, reader, walker);
      walker.finish();
    });
  }
};

/// g_t is in G_t and every later sum.
struct GateGradient {
  static constexpr bool kBackwards = true;

  Depot depot;
  Tokens dg;

  CW_DEVICE double get(const Position& at) const {
    const std::int64_t first_tile = 2 * depot.sequences.first_chunk<kPairTokens>(at.sequence);
    return depot.d_gates.at(at.head, first_tile + at.index / kTile).floats[at.index % kTile];
  }

  /// The first token's gate is in no logit.
  CW_DEVICE void set(const Position& at, double /*without*/, double with) const {
    at.set(dg, 0, at.index > 0 ? depot.scale * static_cast<float>(with) : 0.0f);
  }
};

}  // namespace

void retrace_queries(const Call& call, const Depot& depot, const Tokens& kept_o, void* stream) {
  with_shape(call, depot, [&]<class T, int kWidth>() {
    launch(
        Queries<T, kWidth>{{depot, TileLoader(call.d_o), TileLoader(call.v)}, FloatTiles(kept_o)},
        depot.walking_blocks(depot.query_heads(), call), stream);
  });
}

void sum_gate_gradients(const Call& call, const Depot& depot, void* stream) {
  if (!depot.gated) return;
  find_running_sums(GateGradient{depot, call.dg}, call.sequences, depot.query_heads(), stream);
}

}  // namespace chunkwise::kernels::path::CW_RUNG
