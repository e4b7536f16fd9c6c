// The backward walk of the keys. It finds dv, the gradient of the keys at their tile's end, and
// their part in that of each matrix they cross. Keys are rows here, so the logits are transposed.
#include "cuda/path/chunked/retrace.cuh"
#include "cuda/tile/launch.cuh"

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

  Held x[kWidth]{};
  Accumulator dx[kWidth]{}, dV[kWidth]{};
  float factor = 0, per_incoming = 0;

  CW_DEVICE int number() const { return party.number() + reader.walker(); }

  CW_DEVICE void start() {
    const Scales scales = walk.depot.scales(party.strip.sequence, party.head);
    factor = scales.logit();
    per_incoming = 1 / scales.incoming;
    set_out<T>(x, own, reader);
  }

  CW_DEVICE void arrive() {
    sync_group();
    store_rows(keys, x);
    publish();
  }

  CW_DEVICE void crossed(int l, const Held (&d_arrived)[kWidth]) {
    const Depot& depot = walk.depot;
    const Sums sums =
        walk.matrix_of(depot.d_tile_matrices, depot.d_block_matrices, party, route.leg(l));
    add_matrix_gradient(sums, keys, d_arrived, own.scratch);
  }

  CW_DEVICE void meet(int item, int /*tile*/, int head) {
    const Notes& queries = reader.notes(item);
    Accumulator S;
    Accumulator dP;
    multiply_rows(S, keys, reader.vectors(item));
    multiply_rows(dP, as<T>(own.values), reader.values(item));
    const Pair gates = gate_terms(queries, head);
    wait_for<kWidth>(S);
    const Accumulator P = probabilities(S, gates, queries);
    wait_for(dP);
    const Held dS = narrow<fp16>(make_tile([&](int i) {
      return P.x[i] * (per_incoming * dP.x[i] - per_incoming * queries.delta.at_column(i));  // (P4)
    }));
    multiply_add(dV, narrow<T>(P), reader.values(item));
    multiply_add(dx, dS, reader.vectors(item));
    wait_for(dV, dx);
  }

  /// The tile's own queries add to dv only. Their logits' gradient is the other walk's to find.
  CW_DEVICE void finish(const ChunkMap& dv) {
    for (int head = 0; head < walk.other_heads(); ++head) {
      const int item = reader.take_own();
      const Notes& queries = reader.notes(item);
      const Accumulator S = widen(load(transposed(reader.vectors(item)[0])));
      const Accumulator P = upper(probabilities(S, gate_terms(queries, head), queries));
      multiply_add(dV, narrow<T>(P), reader.values(item));
      wait_for(dV);
      reader.release(item);
    }
    Operand<T> rounded[kWidth];
    narrow_rows(rounded, dV, 1 / kBoost);
    deliver(rounded, own.values, party.strip.rows(party.tile + reader.walker()), party.head, dv);
    narrow_rows(x, dx, 1 / kBoost);
    shelve(walk.depot.d_keys.at(party.head, number()), x, own.scratch);
  }

  /// What the gate adds to the logits of this thread's two keys.
  CW_DEVICE Pair gate_terms(const Notes& queries, int head) const {
    if (!walk.depot.gated) return {};
    const Notes& keys = *walk.depot.notes.at(walk.query_head(party, head), number());
    const auto apart = static_cast<float>(queries.before - keys.before);
    return {apart - keys.gate.at_row(0), apart - keys.gate.at_row(2)};
  }

  CW_DEVICE Accumulator probabilities(const Accumulator& S, Pair gates,
                                      const Notes& queries) const {
    return make_tile([&](int i) {
      const float gate = i / 2 % 2 == 0 ? gates.first : gates.second;
      return fast_exp2(factor * S.x[i] + (gate - queries.lse.at_column(i)));
    });
  }
};

template <class T, int kWidth>
struct Keys : Walk<Way::right, kWidth> {
  struct Shared {
    Pipe<kWidth, slots_beside(kWalkers * (2 * kWidth + 1), kWidth)> pipe;
    Baggage<kWidth> baggage[kWalkers];
    Tile keys[kWalkers][kWidth];
  };

  ChunkMap dv;

  CW_DEVICE void run(Shared& shared) const {
    this->template walk<T>(shared.pipe, [&]<class R>(R& reader, const Spot& party, auto route) {
      const int i = reader.walker();
      KeyWalker<T, kWidth, R> walker{*this,         reader, party, route, shared.baggage[i],
                                     shared.keys[i]};
      walker.start();
      retrace(*this, route, reader, walker);
      walker.finish(dv);
    });
  }
};

}  // namespace

void retrace_keys(const Call& call, const Depot& depot, void* stream) {
  with_shape(call, depot, [&]<class T, int kWidth>() {
    launch(Keys<T, kWidth>{{depot, ChunkMap(call.v), ChunkMap(call.d_o)}, ChunkMap(call.dv)},
           depot.walking_blocks(depot.key_heads, call), stream);
  });
}

}  // namespace chunkwise::kernels::path::CW_RUNG
