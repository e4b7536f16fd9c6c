// The forward attention kernel. Within a step of the route it is plain FlashAttention (Dao and
// others, 2022 and 2024). Between steps, the queries are multiplied by a matrix.
#include <cmath>

#include "cuda/path/chunked/attention.cuh"
#include "cuda/path/chunked/floats.cuh"
#include "cuda/path/chunked/logits.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

/// The online softmax of a thread's two rows. (P3)
class OnlineSoftmax {
 public:
  /// Updates the row maxima and sums, and replaces the logits S by their unnormalized weights.
  CW_DEVICE void update(Accumulator& S) {
    const Pair row_max = max_of(row_max_, row_maxima(S));
    rescale_ = {fast_exp2(row_max_.first - row_max.first),
                fast_exp2(row_max_.second - row_max.second)};
    row_max_ = row_max;
    sum_ = rescale_ * sum_;
    S = S - row_max;
    for_each_element([&](int i) {
      S.x[i] = fast_exp2(S.x[i]);
      (i / 2 % 2 == 0 ? sum_.first : sum_.second) += S.x[i];
    });
  }

  /// Rescales the output accumulator from the previous row maxima to the present ones.
  CW_DEVICE void rescale(Accumulator& O) const { O = rescale_ * O; }

  /// Writes the log-sum-exps. After this, rescale() divides by the row sums.
  CW_DEVICE void finish(Vector& lse) {
    const Pair sum{sum_lanes<4>(sum_.first), sum_lanes<4>(sum_.second)};
    rescale_ = {1 / sum.first, 1 / sum.second};
    store_own_rows(
        lse, {row_max_.first + std::log2(sum.first), row_max_.second + std::log2(sum.second)});
  }

 private:
  Pair row_max_{-INFINITY, -INFINITY};
  Pair sum_{};
  Pair rescale_{};
};

template <class T, int kWidth>
struct Forward : AttentionKernel<Direction::left, kWidth> {
  using AttentionKernel<Direction::left, kWidth>::workspace;

  static constexpr int kStages = stages_beside<KeyStats>(kConsumers * kWidth, kWidth);
  static_assert(!kHopper || kStages >= 5,
                "the left consumer holds its first item until it has the fifth");

  struct Shared {
    TilePipeline<kWidth, kStages, KeyStats> pipeline;
    Tile out[kConsumers][kWidth];
  };

  TileLoader o;
  /// A float32 copy of o, for do'o in the backward pass. Where one key has most of the attention,
  /// do'v - do'o is small, and the rounding of a 16-bit o would swamp it.
  FloatTiles kept_o;

  CW_DEVICE void run(Shared& shared) const {
    this->template run_block<T>(
        shared.pipeline, [&](auto& consumer, const TileCoord& tile_group, const auto& route) {
          Accumulator O[kWidth] = {};
          OnlineSoftmax softmax;
          attend(O, softmax, consumer, tile_group, route);

          // The epilogue.
          const int index = consumer.index();
          softmax.finish(*workspace.lse.at(tile_group.head, tile_group.number() + index));
          const ChunkRows rows = tile_group.sequence.rows(tile_group.tile + index);
          unrolled<kWidth>([&](int c) {
            softmax.rescale(O[c]);
            kept_o.write(rows, tile_group.head, c, O[c]);
          });
          Operand<T> rounded[kWidth];
          narrow_rows(rounded, O);
          store_output(rounded, shared.out[index], rows, tile_group.head, o);
        });
  }

  /// The mainloop. On Hopper, one tile's product P V overlaps the next tile's softmax, so its item
  /// stays `waiting` in the pipeline. The portable rung's products are synchronous, so it
  /// multiplies at once.
  template <class Consumer>
  CW_DEVICE void attend(Accumulator (&O)[kWidth], OnlineSoftmax& softmax, Consumer& consumer,
                        const TileCoord& tile_group, const Route<Direction::left>& route) const {
    const QueryStats& stats =
        *workspace.query_stats.at(tile_group.head, tile_group.number() + consumer.index());
    const OwnQueries queries = OwnQueries::of(stats);
    const Pair own_max = own_rows(stats.own_max);
    HalfOperand Q[kWidth];
    int waiting = consumer.wait_own();
    load_rows(Q, consumer.vectors(waiting));
    consumer.release_after_loads(waiting);

    waiting = consumer.wait_own();
    Accumulator S = own_logits(consumer.vectors(waiting)[0], own_max);
    softmax.update(S);
    Operand<T> P = narrow<T>(S);
    const auto add_values = [&] {
      multiply_add(O, P, consumer.values(waiting));
      wait_for(O);
      consumer.release(waiting);
    };
    if constexpr (!kHopper) add_values();

    const int first_step = Route<Direction::left>::first_step(consumer.index());
    if (first_step > 0) consumer.skip(smaller(route.steps(), 2));
    for (int s = first_step; s < route.steps(); ++s) {
      for (int left = route.step(s).tiles; left > 0; --left) {
        const int item = consumer.wait_next();
        multiply_rows(S, Q, consumer.vectors(item));
        if constexpr (kHopper) multiply_add(O, P, consumer.values(waiting));
        const Meeting meeting = queries.meet(consumer.stats(item), workspace.gated);
        wait_for<kWidth>(S);
        queries.to_logits(S, consumer.stats(item), meeting, workspace.gated);
        consumer.in_turn(/*is_shared=*/s > 0, [&] { softmax.update(S); });
        wait_for(O);
        if constexpr (kHopper) consumer.release(waiting);
        waiting = item;
        unrolled<kWidth>([&](int c) { softmax.rescale(O[c]); });
        P = narrow<T>(S);
        if constexpr (!kHopper) add_values();
      }
      if (s + 1 == route.steps()) break;
      const int item = consumer.wait_next();
      carry<Direction::left>(Q, consumer.matrix(item));
      consumer.release(item);
    }
    if constexpr (kHopper) add_values();
  }
};

}  // namespace

void attend(const Call& call, const Workspace& workspace, const Tokens& kept_o, void* stream) {
  with_shape(call, workspace, [&]<class T, int kWidth>() {
    launch(
        Forward<T, kWidth>{
            {workspace, {}, TileLoader(call.v)}, TileLoader(call.o), FloatTiles(kept_o)},
        workspace.persistent_blocks(workspace.query_heads(), call), stream);
  });
}

}  // namespace chunkwise::kernels::path::CW_RUNG
