// The forward pass's attention. On a leg it is plain FlashAttention (Dao and others, 2022 and
// 2024), and between legs the queries are multiplied by a matrix.
#include <cmath>

#include "cuda/path/chunked/floats.cuh"
#include "cuda/path/chunked/logits.cuh"
#include "cuda/path/chunked/walk.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

/// The running softmax of a thread's two rows. (P3)
class Softmax {
 public:
  /// Takes in the logits S, and leaves their weights there.
  CW_DEVICE void absorb(Accumulator& S) {
    const Pair peak = max_of(peak_, row_maxima(S));
    fade_ = {fast_exp2(peak_.first - peak.first), fast_exp2(peak_.second - peak.second)};
    peak_ = peak;
    sum_ = fade_ * sum_;
    S = S - peak;
    for_each_element([&](int i) {
      S.x[i] = fast_exp2(S.x[i]);
      (i / 2 % 2 == 0 ? sum_.first : sum_.second) += S.x[i];
    });
  }

  /// Brings a sum of earlier weights' terms into line with the latest weights.
  CW_DEVICE void fade(Accumulator& O) const { O = fade_ * O; }

  /// Writes the logarithms of the sums. After this, fade() divides by them.
  CW_DEVICE void finish(Vector& lse) {
    const Pair sum{sum_lanes<4>(sum_.first), sum_lanes<4>(sum_.second)};
    fade_ = {1 / sum.first, 1 / sum.second};
    store_own_rows(lse, {peak_.first + std::log2(sum.first), peak_.second + std::log2(sum.second)});
  }

 private:
  Pair peak_{-INFINITY, -INFINITY};
  Pair sum_{};
  Pair fade_{};
};

template <class T, int kWidth>
struct Forward : Walk<Way::left, kWidth> {
  using Walk<Way::left, kWidth>::depot;

  static constexpr int kSlots = slots_beside<KeyNotes>(kWalkers * kWidth, kWidth);
  static_assert(!kHopper || kSlots >= 5,
                "the inner walker holds its first item until it has the fifth");

  struct Shared {
    Pipe<kWidth, kSlots, KeyNotes> pipe;
    Tile out[kWalkers][kWidth];
  };

  TileLoader o;
  /// For do'o in the backward pass. Where one key has most of the attention, do'v less that is
  /// small, and a 16-bit o would swamp it.
  FloatTiles kept_o;

  CW_DEVICE void run(Shared& shared) const {
    this->template walk<T>(shared.pipe, [&](auto& reader, const Spot& party, const auto& route) {
      Accumulator O[kWidth] = {};
      Softmax softmax;
      attend(O, softmax, reader, party, route);

      const int walker = reader.walker();
      softmax.finish(*depot.lse.at(party.head, party.number() + walker));
      const ChunkRows rows = party.strip.rows(party.tile + walker);
      unrolled<kWidth>([&](int c) {
        softmax.fade(O[c]);
        kept_o.write(rows, party.head, c, O[c]);
      });
      Operand<T> rounded[kWidth];
      narrow_rows(rounded, O);
      deliver(rounded, shared.out[walker], rows, party.head, o);
    });
  }

  /// On Hopper a tile's weights wait in P, and meet its values while the next tile's softmax runs.
  /// The portable rung would gain nothing by that, and has no room for the waiting item.
  template <class Reader>
  CW_DEVICE void attend(Accumulator (&O)[kWidth], Softmax& softmax, Reader& reader,
                        const Spot& party, const Route<Way::left>& route) const {
    const QueryNotes& notes = *depot.query_notes.at(party.head, party.number() + reader.walker());
    const OwnQueries queries = OwnQueries::of(notes);
    const Pair own_peak = own_rows(notes.own_peak);
    Held Q[kWidth];
    int waiting = reader.take_own();
    load_rows(Q, reader.vectors(waiting));
    reader.release_after_loads(waiting);

    waiting = reader.take_own();
    Accumulator S = own_logits(reader.vectors(waiting)[0], own_peak);
    softmax.absorb(S);
    Operand<T> P = narrow<T>(S);
    const auto add_values = [&] {
      multiply_add(O, P, reader.values(waiting));
      wait_for(O);
      reader.release(waiting);
    };
    if constexpr (!kHopper) add_values();

    const int first_leg = Route<Way::left>::first_leg(reader.walker());
    if (first_leg > 0) reader.skip(smaller(route.legs(), 2));
    for (int l = first_leg; l < route.legs(); ++l) {
      for (int left = route.leg(l).tiles; left > 0; --left) {
        const int item = reader.take();
        multiply_rows(S, Q, reader.vectors(item));
        if constexpr (kHopper) multiply_add(O, P, reader.values(waiting));
        wait_for<kWidth>(S);
        queries.to_logits(S, reader.notes(item), depot.gated);
        softmax.absorb(S);
        wait_for(O);
        if constexpr (kHopper) reader.release(waiting);
        waiting = item;
        unrolled<kWidth>([&](int c) { softmax.fade(O[c]); });
        P = narrow<T>(S);
        if constexpr (!kHopper) add_values();
      }
      if (l + 1 == route.legs()) break;
      const int item = reader.take();
      carry<Way::left>(Q, reader.matrix(item));
      reader.release(item);
    }
    if constexpr (kHopper) add_values();
  }
};

}  // namespace

void attend(const Call& call, const Depot& depot, const Tokens& kept_o, void* stream) {
  with_shape(call, depot, [&]<class T, int kWidth>() {
    launch(
        Forward<T, kWidth>{{depot, {}, TileLoader(call.v)}, TileLoader(call.o), FloatTiles(kept_o)},
        depot.walking_blocks(depot.query_heads(), call), stream);
  });
}

}  // namespace chunkwise::kernels::path::CW_RUNG
