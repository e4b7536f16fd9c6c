// The forward pass's attention. On a leg it is plain FlashAttention (Dao and others, 2022 and
// 2024), and between legs the queries are multiplied by a matrix.
//
// The gate adds G_t - G_s to a logit. The part of G_t since its tile's start is the same all along
// a row, so the softmax does not need it, and no kernel adds it.
#include <cmath>

#include "cuda/path/chunked/walk.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

/// The running softmax of a thread's two rows. (P3)
class Softmax {
 public:
  /// Takes in the logits factor S + offset, and leaves their weights in S.
  CW_DEVICE void absorb(Accumulator& S, float factor, float offset) {
    float largest[] = {S.x[0], S.x[2]};
    for_each_element([&](int i) { largest[half(i)] = std::fmax(largest[half(i)], S.x[i]); });
    float shift[2];
    unrolled<2>([&](int h) {
      const float peak = std::fmax(peak_[h], factor * max_of_lanes<4>(largest[h]) + offset);
      fade_[h] = fast_exp2(peak_[h] - peak);
      peak_[h] = peak;
      sum_[h] *= fade_[h];
      shift[h] = offset - peak;
    });
    for_each_element([&](int i) {
      S.x[i] = fast_exp2(factor * S.x[i] + shift[half(i)]);
      sum_[half(i)] += S.x[i];
    });
  }

  /// Brings a sum of earlier weights' terms into line with the latest weights.
  CW_DEVICE void fade(Accumulator& O) const {
    for_each_element([&](int i) { O.x[i] *= fade_[half(i)]; });
  }

  /// Writes the logarithms of the sums. After this, fade() divides by them.
  CW_DEVICE void finish(Vector& lse) {
    unrolled<2>([&](int h) {
      const float sum = sum_lanes<4>(sum_[h]);
      fade_[h] = 1 / sum;
      if (lane() % 4 == 0) lse[row_of(2 * h)] = peak_[h] + std::log2(sum);
    });
  }

 private:
  static constexpr int half(int i) { return i / 2 % 2; }

  float peak_[2] = {-INFINITY, -INFINITY};
  float sum_[2] = {};
  float fade_[2] = {};
};

template <class T, int kWidth>
struct Forward : Walk<Way::left, kWidth> {
  using Walk<Way::left, kWidth>::depot;

  static constexpr int kSlots = slots_beside(kWalkers * kWidth, kWidth);
  static_assert(!kHopper || kSlots >= 5,
                "the inner walker holds its first item until it has the fifth");

  struct Shared {
    Pipe<kWidth, kSlots> pipe;
    Tile out[kWalkers][kWidth];
  };

  ChunkMap o, kept_o;

  CW_DEVICE void run(Shared& shared) const {
    this->template walk<T>(shared.pipe, [&](auto& reader, const Spot& party, const auto& route) {
      Accumulator O[kWidth] = {};
      Softmax softmax;
      attend(O, softmax, reader, party, route);

      const int walker = reader.walker();
      softmax.finish(*depot.lse.at(party.head, party.number() + walker));
      unrolled<kWidth>([&](int c) { softmax.fade(O[c]); });
      Operand<T> rounded[kWidth];
      narrow_rows(rounded, O);
      deliver(rounded, shared.out[walker], party.strip.rows(party.tile + walker), party.head, o,
              kept_o);
    });
  }

  /// On Hopper a tile's weights wait in P, and meet its values while the next tile's softmax runs.
  /// The portable rung would gain nothing by that, and has no room for the waiting item.
  template <class Reader>
  CW_DEVICE void attend(Accumulator (&O)[kWidth], Softmax& softmax, Reader& reader,
                        const Spot& party, const Route<Way::left>& route) const {
    const float factor = depot.scales(party.strip.sequence, this->key_head(party)).logit();
    Held Q[kWidth];
    int waiting = reader.take_own();
    load_rows(Q, reader.vectors(waiting));
    reader.release_after_loads(waiting);

    waiting = reader.take_own();
    Accumulator S = factor * widen(load(reader.vectors(waiting)[0]));
    const double before = depot.gated ? reader.notes(waiting).before : 0.0;
    if (depot.gated) S = with_gate(S, 1, reader.notes(waiting));
    S = lower(S, true, -INFINITY);
    softmax.absorb(S, 1, 0);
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
        float apart = 0;
        if (depot.gated) {
          S = with_gate(S, factor, reader.notes(item));
          apart = static_cast<float>(before - reader.notes(item).before);
        }
        softmax.absorb(S, depot.gated ? 1 : factor, apart);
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

  CW_DEVICE static Accumulator with_gate(const Accumulator& S, float factor, const Notes& keys) {
    return make_tile([&](int i) { return factor * S.x[i] - keys.gate.at_column(i); });
  }
};

}  // namespace

void attend(const Call& call, const Depot& depot, const Tokens& kept_o, void* stream) {
  with_shape(call, depot, [&]<class T, int kWidth>() {
    launch(Forward<T, kWidth>{{depot, {}, ChunkMap(call.v)}, ChunkMap(call.o), ChunkMap(kept_o)},
           depot.walking_blocks(depot.query_heads(), call), stream);
  });
}

}  // namespace chunkwise::kernels::path::CW_RUNG
