// The backward walk of the queries. It finds their gradients at the start of their tile and of
// their block, the gradient of the tile's own logits, and that of the gate's running sum.
#include "cuda/common/running_sums.cuh"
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

  Held x[kWidth]{};
  Accumulator dx[kWidth]{};
  RowSums d_gate{};
  float factor = 0, per_incoming = 0;
  float lse[2]{}, delta[2]{};  ///< Of this thread's two rows.
  double before = 0;

  CW_DEVICE int number() const { return party.number() + reader.walker(); }

  CW_DEVICE void start() {
    const Scales scales = depot.scales(party.strip.sequence, party.head / depot.group);
    const Notes& notes = *depot.notes.at(party.head, number());
    factor = scales.logit();
    per_incoming = 1 / scales.incoming;
    unrolled<2>([&](int h) {
      lse[h] = notes.lse.at_row(2 * h);
      delta[h] = per_incoming * notes.delta.at_row(2 * h);
    });
    if (depot.gated) before = notes.before;
    set_out<T>(x, own, reader);
  }

  CW_DEVICE void arrive() {}

  CW_DEVICE void crossed(int l, const Held (&d_arrived)[kWidth]) {
    if (l + 1 != route.tile_legs()) return;
    shelve(depot.d_queries.of_block.at(party.head, number()), d_arrived, own.scratch);
  }

  CW_DEVICE void meet(int item, int tile, int /*head*/) {
    Accumulator S;
    Accumulator dP;
    multiply_rows(S, x, reader.vectors(item));
    multiply_rows(dP, as<T>(own.values), reader.values(item));
    wait_for<kWidth>(S);
    const Accumulator P = probabilities(S, reader.notes(item));
    wait_for(dP);
    const Accumulator dS = through_softmax(P, dP);
    multiply_add(dx, narrow<fp16>(dS), reader.vectors(item));
    if (depot.gated) add_to_gates(dS, tile);
    wait_for(dx);
  }

  CW_DEVICE void finish() {
    const int item = reader.take_own();
    const Accumulator P = probabilities(widen(load(reader.vectors(item)[0])), reader.notes(item));
    const Accumulator dP = row_products(as<T>(own.values), reader.values(item));
    const Accumulator dS = low(through_softmax(P, dP));
    reader.release_after_loads(item);
    shelve(depot.d_logits.at(party.head, number()), narrow<fp16>(1 / kBoost * dS), own.scratch);
    narrow_rows(x, dx, 1 / kBoost);
    shelve(depot.d_queries.of_tile.at(party.head, number()), x, own.scratch);
    if (!depot.gated) return;

    add_to_gates(strictly_low(dS), party.tile + reader.walker());
    const Accumulator sums = d_gate.in_every_column();
    unrolled<2>([&](int h) {
      if (lane() % 4 == 0) depot.d_gates.at(party.head, number()).add(row_of(2 * h), sums.x[2 * h]);
    });
  }

  CW_DEVICE Accumulator probabilities(const Accumulator& S, const Notes& keys) const {
    Accumulator logits;
    if (depot.gated) {
      const auto apart = static_cast<float>(before - keys.before);
      logits = make_tile([&](int i) {
        return factor * S.x[i] + ((apart - lse[i / 2 % 2]) - keys.gate.at_column(i));
      });
    } else {
      logits = make_tile([&](int i) { return factor * S.x[i] - lse[i / 2 % 2]; });
    }
    return make_tile([&](int i) { return fast_exp2(logits.x[i]); });
  }

  /// (P4)
  CW_DEVICE Accumulator through_softmax(const Accumulator& P, const Accumulator& dP) const {
    return make_tile([&](int i) { return P.x[i] * (per_incoming * dP.x[i] - delta[i / 2 % 2]); });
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
    Pipe<kWidth, slots_beside(kWalkers*(kWidth + 1), kWidth)> pipe;
    Baggage<kWidth> baggage[kWalkers];
  };

  CW_DEVICE void run(Shared& shared) const {
    this->template walk<T>(shared.pipe, [&]<class R>(R& reader, const Spot& party, auto route) {
      QueryWalker<T, kWidth, R> walker{this->depot, reader, party, route,
                                       shared.baggage[reader.walker()]};
      walker.start();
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
    return depot.d_gates.at(at.head, first_tile + at.index / kTile).get(at.index % kTile);
  }

  /// The first token's gate is in no logit.
  CW_DEVICE void set(const Position& at, double /*without*/, double with) const {
    const float unit = depot.scales(at.sequence, static_cast<int>(at.head) / depot.group).dg();
    at.set(dg, 0, at.index > 0 ? unit * static_cast<float>(with / kBoost) : 0.0f);
  }
};

}  // namespace

void retrace_queries(const Call& call, const Depot& depot, void* stream) {
  with_shape(call, depot, [&]<class T, int kWidth>() {
    launch(Queries<T, kWidth>{{depot, ChunkMap(call.d_o), ChunkMap(call.v)}},
           depot.walking_blocks(depot.query_heads(), call), stream);
  });
  if (!depot.gated) return;
  find_running_sums(GateGradient{depot, call.dg}, call.sequences, depot.query_heads(), stream);
}

}  // namespace chunkwise::kernels::path::CW_RUNG
