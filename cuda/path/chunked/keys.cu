// The keys' backward kernel. It finds dv, the gradient of the keys at their tile's end, and the
// keys' terms in the gradient of each matrix that they cross. Keys are rows here, so the logits are
// transposed.
#include <type_traits>

#include "cuda/path/chunked/backward.cuh"
#include "cuda/tile/launch.cuh"
#include "cuda/tile/sums.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

template <class T, int kWidth, class Consumer>
struct KeyGradients {
  const AttentionKernel<Direction::right, kWidth>& kernel;
  Consumer& consumer;
  const TileCoord& tile_group;
  const Route<Direction::right>& route;
  ConsumerStorage<kWidth>& own;
  Tile (&keys)[kWidth];  ///< A copy of x in shared memory, for the present step.
  WarpMaxAbs& warp_max_abs;

  HalfOperand x[kWidth]{};
  RowGradients<kWidth> dx{};
  Accumulator dV[kWidth]{};  ///< Times kBoost.
  Pair units{};
  bool ordinary = true;

  /// Probabilities are small, so in float16 they are multiplied by this before they are rounded.
  static constexpr float kBoost = std::is_same_v<T, fp16> ? 0x1p12f : 1.0f;

  CW_DEVICE int number() const { return tile_group.number() + consumer.index(); }
  CW_DEVICE const KeyStats& stats(int head) const {
    return *kernel.workspace.key_stats.at(kernel.query_head(tile_group, head), number());
  }

  CW_DEVICE void start() {
    units = own_rows(stats(0).units.of_row);
    ordinary = stats(0).units.are_ordinary();
    load_own_tile<T>(x, own, consumer);
  }

  CW_DEVICE void start_step() {
    sync_group();
    store_rows(keys, x);
    publish();
  }

  CW_DEVICE void on_crossing(int s, ScaledRows<kWidth>& d_arrived) {
    const Workspace& workspace = kernel.workspace;
    const Sums sums = kernel.matrix_of(workspace.d_tile_matrices, workspace.d_block_matrices,
                                       tile_group, route.step(s));
    const float unit = d_arrived.to_one_unit(units, warp_max_abs);
    add_matrix_gradient(sums, keys, d_arrived.rows, unit, own.scratch);
  }

  CW_DEVICE void start_logits(Accumulator& S, int item) const {
    multiply_rows(S, keys, consumer.vectors(item));
  }

  CW_DEVICE Meeting meet(int item, int head) const {
    const BackwardStats& queries = consumer.stats(item);
    const bool queries_are_ordinary = queries.units.are_ordinary();
    return {ordinary && queries_are_ordinary, gate_terms(queries, head)};
  }

  CW_DEVICE Accumulator weights(Accumulator& S, const OtherTile& other) const {
    const BackwardStats& queries = consumer.stats(other.item);
    const auto& [is_ordinary, gates] = other.meeting;
    if (!is_ordinary) S = units * (S * queries.units.of_row);
    Accumulator P = probabilities(kernel.workspace.gated ? S + gates : S, queries.lse_at_start);
    if (!is_ordinary) P = with_top_keys(P, queries);
    if (kernel.workspace.gated) correct_gates(P, queries, other.head);
    return P;
  }

  /// dS, ready to add to dx. It also adds to dV.
  CW_DEVICE HalfOperand d_logits(const Accumulator& P, const Accumulator& dP,
                                 const OtherTile& other) {
    const BackwardStats& queries = consumer.stats(other.item);
    Accumulator dS =
        make_tile([&](int i) { return P.x[i] * (dP.x[i] - queries.delta.at_column(i)); });  // (P4)
    if (!other.meeting.is_ordinary) dS = zero_where_certain(dS, P) * queries.units.of_row;
    multiply_add(dV, narrow<T>(kBoost * P), consumer.values(other.item));
    const HalfOperand rounded = dx.round(dS);
    wait_for(dV);
    return rounded;
  }

  /// The queries' kernel found dG with a `delta` that is slightly off. Each key's dG gets back its
  /// share of that error. (P23)
  CW_DEVICE void correct_gates(const Accumulator& P, const BackwardStats& queries, int head) const {
    RowSums corrections;
    corrections.add(P * queries.delta_error);
    const Sums sums = kernel.workspace.d_gates.at(kernel.query_head(tile_group, head), number());
    for_own_rows(corrections.own(), [&](int row, float sum) { sums.add(row, sum); });
  }

  /// The epilogue. The tile's own queries add to dv only: queries.cu finds the gradient of their
  /// logits.
  CW_DEVICE void finish(const TileLoader& dv) {
    for (int head = 0; head < kernel.other_heads(); ++head) {
      const int item = consumer.wait_own();
      const BackwardStats& queries = consumer.stats(item);
      const Accumulator minus_max = widen(load(transposed(consumer.vectors(item)[0])));
      const Accumulator logits =
          make_tile([&](int i) { return minus_max.x[i] + queries.own_max.at_column(i); });
      const Accumulator P = upper(probabilities(logits, queries.lse));
      multiply_add(dV, narrow<T>(kBoost * P), consumer.values(item));
      wait_for(dV);
      consumer.release(item);
    }
    Operand<T> rounded[kWidth];
    narrow_rows(rounded, dV, 1 / kBoost);
    store_output(rounded, own.values, tile_group.sequence.rows(tile_group.tile + consumer.index()),
                 tile_group.head, dv);
    const auto whole = dx.finish();
    store_own_rows(*kernel.workspace.d_key_units.at(tile_group.head, number()), whole.units);
    store_image(kernel.workspace.d_keys.at(tile_group.head, number()), whole.rows, own.scratch);
  }

  /// What the gate adds to the logits of this thread's two keys, up to the queries' tile.
  CW_DEVICE Pair gate_terms(const BackwardStats& queries, int head) const {
    if (!kernel.workspace.gated) return {};
    const float apart = queries.start.since(stats(head).end);
    return own_rows(stats(head).gate_to_end) + Pair{apart, apart};
  }

  CW_DEVICE static Accumulator probabilities(const Accumulator& logits, const Vector& lse) {
    return make_tile([&](int i) { return fast_exp2(logits.x[i] - lse.at_column(i)); });
  }

  /// This kernel rounds a large logit differently from the one that found `lse`. So a query's top
  /// key takes its weight from queries.cu, and the other weights are capped at 1 minus that.
  CW_DEVICE Accumulator with_top_keys(const Accumulator& P, const BackwardStats& queries) const {
    const int first_key = kTile * (tile_group.tile + consumer.index());
    return make_tile([&](int i) {
      const float top = queries.top_weight.at_column(i);
      return queries.top_key[column_of(i)] == first_key + row_of(i) ? top
                                                                    : smaller(P.x[i], 1 - top);
    });
  }
};

template <class T, int kWidth>
struct Keys : AttentionKernel<Direction::right, kWidth> {
  struct Shared {
    ConsumerStorage<kWidth> storage[kConsumers];
    Tile keys[kConsumers][kWidth];
    PipelineBeside<kConsumers * (2 * kWidth + 1), kWidth, BackwardStats> pipeline;
    WarpMaxAbs warp_max_abs[kConsumers];
  };

  TileLoader dv;

  CW_DEVICE void run(Shared& shared) const {
    this->template run_block<T>(shared.pipeline,
                                [&]<class R>(R& consumer, const TileCoord& tile_group, auto route) {
                                  const int i = consumer.index();
                                  KeyGradients<T, kWidth, R> gradients{*this,
                                                                       consumer,
                                                                       tile_group,
                                                                       route,
                                                                       shared.storage[i],
                                                                       shared.keys[i],
                                                                       shared.warp_max_abs[i]};
                                  gradients.start();
                                  backward_mainloop<T>(*this, route, consumer, gradients);
                                  gradients.finish(dv);
                                });
  }
};

}  // namespace

void backward_keys(const Call& call, const Workspace& workspace, void* stream) {
  with_shape(call, workspace, [&]<class T, int kWidth>() {
    launch(
        Keys<T, kWidth>{{workspace, TileLoader(call.v), TileLoader(call.d_o)}, TileLoader(call.dv)},
        workspace.persistent_blocks(workspace.key_heads, call), stream);
  });
}

}  // namespace chunkwise::kernels::path::CW_RUNG
