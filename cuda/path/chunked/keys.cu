// The backward walk of the keys. It finds dv, the gradient of the keys at their tile's end, and
// their part in that of each matrix they cross. Keys are rows here, so the logits are transposed.
#include <type_traits>

#include "cuda/path/chunked/retrace.cuh"
#include "cuda/tile/launch.cuh"
#include "cuda/tile/sums.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

template <class T, int kWidth, class Reader>
struct KeyWalker {
  const Walk<Way::right, kWidth>& walk;
  Reader& reader;
  const Spot& party;
  const Route<Way::right>& route;
  Baggage<kWidth>& own;
  Tile (&keys)[kWidth];  ///< x, while it meets a leg.
  WarpMaxAbs& peaks;

  Held x[kWidth]{};
  RowGradients<kWidth> dx{};
  Accumulator dV[kWidth]{};  ///< Times kBoost.
  Pair units{};
  bool ordinary = true;

  /// Probabilities are small, so in float16 they are multiplied by this before they are rounded.
  static constexpr float kBoost = std::is_same_v<T, fp16> ? 0x1p12f : 1.0f;

  CW_DEVICE int number() const { return party.number() + reader.walker(); }
  CW_DEVICE const KeyNotes& notes(int head) const {
    return *walk.depot.key_notes.at(walk.query_head(party, head), number());
  }

  CW_DEVICE void start() {
    units = own_rows(notes(0).units.of_row);
    ordinary = notes(0).units.are_ordinary();
    set_out<T>(x, own, reader);
  }

  CW_DEVICE void arrive() {
    sync_group();
    store_rows(keys, x);
    publish();
  }

  CW_DEVICE void crossed(int l, ScaledRows<kWidth>& d_arrived) {
    const Depot& depot = walk.depot;
    const Sums sums =
        walk.matrix_of(depot.d_tile_matrices, depot.d_block_matrices, party, route.leg(l));
    const float unit = d_arrived.to_one_unit(units, peaks);
    add_matrix_gradient(sums, keys, d_arrived.rows, unit, own.scratch);
  }

  CW_DEVICE void meet(int item, int /*tile*/, int head) {
    const QueryNotes& queries = reader.notes(item);
    Accumulator S;
    Accumulator dP;
    multiply_rows(S, keys, reader.vectors(item));
    multiply_rows(dP, as<T>(own.values), reader.values(item));
    const Pair gates = gate_terms(queries, head);
    const bool both_ordinary = ordinary && queries.units.are_ordinary();
    wait_for<kWidth>(S);
    if (!both_ordinary) S = units * (S * queries.units.of_row);
    Accumulator P = probabilities(walk.depot.gated ? S + gates : S, queries.lse_at_start);
    if (!both_ordinary) P = with_top_keys(P, queries);
    wait_for(dP);
    Accumulator dS =
        make_tile([&](int i) { return P.x[i] * (dP.x[i] - queries.delta.at_column(i)); });  // (P4)
    if (!both_ordinary) dS = zero_where_certain(dS, P) * queries.units.of_row;
    multiply_add(dV, narrow<T>(kBoost * P), reader.values(item));
    dx.start_adding(dS, reader.vectors(item));
    wait_for(dV, dx.sums);
  }

  /// The tile's own queries add to dv only. Their logits' gradient is the other walk's to find.
  CW_DEVICE void finish(const TileLoader& dv) {
    for (int head = 0; head < walk.other_heads(); ++head) {
      const int item = reader.take_own();
      const QueryNotes& queries = reader.notes(item);
      const Accumulator below_peak = widen(load(transposed(reader.vectors(item)[0])));
      const Accumulator logits =
          make_tile([&](int i) { return below_peak.x[i] + queries.own_peak.at_column(i); });
      const Accumulator P = upper(probabilities(logits, queries.lse));
      multiply_add(dV, narrow<T>(kBoost * P), reader.values(item));
      wait_for(dV);
      reader.release(item);
    }
    Operand<T> rounded[kWidth];
    narrow_rows(rounded, dV, 1 / kBoost);
    deliver(rounded, own.values, party.strip.rows(party.tile + reader.walker()), party.head, dv);
    const auto whole = dx.finish();
    store_own_rows(*walk.depot.d_key_units.at(party.head, number()), whole.units);
    shelve(walk.depot.d_keys.at(party.head, number()), whole.rows, own.scratch);
  }

  /// What the gate adds to the logits of this thread's two keys, up to the queries' tile.
  CW_DEVICE Pair gate_terms(const QueryNotes& queries, int head) const {
    if (!walk.depot.gated) return {};
    const float apart = queries.start.since(notes(head).end);
    return own_rows(notes(head).gate_to_end) + Pair{apart, apart};
  }

  CW_DEVICE static Accumulator probabilities(const Accumulator& logits, const Vector& lse) {
    return make_tile([&](int i) { return fast_exp2(logits.x[i] - lse.at_column(i)); });
  }

  /// A large logit is rounded otherwise here than it was for `lse`. So a query's top key takes its
  /// weight from the queries' walk, and no other key can have more than the rest.
  CW_DEVICE Accumulator with_top_keys(const Accumulator& P, const QueryNotes& queries) const {
    const int first_key = kTile * (party.tile + reader.walker());
    return make_tile([&](int i) {
      const float top = queries.top_weight.at_column(i);
      return queries.top_key[column_of(i)] == first_key + row_of(i) ? top
                                                                    : smaller(P.x[i], 1 - top);
    });
  }
};

template <class T, int kWidth>
struct Keys : Walk<Way::right, kWidth> {
  struct Shared {
    Baggage<kWidth> baggage[kWalkers];
    Tile keys[kWalkers][kWidth];
    PipeBeside<kWalkers * (2 * kWidth + 1), kWidth, QueryNotes> pipe;
    WarpMaxAbs peaks[kWalkers];
  };

  TileLoader dv;

  CW_DEVICE void run(Shared& shared) const {
    this->template walk<T>(shared.pipe, [&]<class R>(R& reader, const Spot& party, auto route) {
      const int i = reader.walker();
      KeyWalker<T, kWidth, R> walker{
          *this, reader, party, route, shared.baggage[i], shared.keys[i], shared.peaks[i]};
      walker.start();
      retrace(*this, route, reader, walker);
      walker.finish(dv);
    });
  }
};

}  // namespace

void retrace_keys(const Call& call, const Depot& depot, void* stream) {
  with_shape(call, depot, [&]<class T, int kWidth>() {
    launch(Keys<T, kWidth>{{depot, TileLoader(call.v), TileLoader(call.d_o)}, TileLoader(call.dv)},
           depot.walking_blocks(depot.key_heads, call), stream);
  });
}

}  // namespace chunkwise::kernels::path::CW_RUNG
