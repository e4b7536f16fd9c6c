// The backward pass by one warpgroup, which is both the worker and its producer.
#include "cuda/delta_rule/chunked/backward.cuh"

#include "cuda/delta_rule/portable/input_pipeline.cuh"

namespace chunkwise::kernels::delta_rule::portable {
namespace {

/// Twelve tiles at most. Hopper's layout would take 14 at K = 128 and 22 at K = 256.
template <class Element, int kKeys, bool kWithGradients>
struct Memory {
  using T = Element;
  using Tile = SharedTile<T>;
  using Scheduler = SerialScheduler;
  static constexpr int kStages = 1;
  static constexpr int kKeyTiles = kKeys;
  static constexpr int kValueTiles = 1;
  static constexpr int kWorkers = 1;
  static constexpr bool kGradients = kWithGradients;  ///< If not, it only carries E.
  /// Whether Q and E are pages. K is read the most, so it stays whole.
  static constexpr bool kIsWide = kKeyTiles == 4;

  struct Stage {
    Tile Q[kIsWide ? 1 : kKeyTiles];  ///< dQ overwrites it.
    Tile K[kKeyTiles];                ///< dK overwrites it.
    Tile dO[1];
  };

  struct Middle {
    Tile S[1][1];  ///< A page.
    Tile V[1];     ///< U overwrites it.
    union {
      Tile inverse[1];  ///< A page: one of T's two terms.
      Tile dV[1];
    };
  };

  /// Each warp's share of dbeta and of the GateTerms.
  struct Sums {
    union {
      Vector dbeta[4];
      Vector columns[4];
    };
    Vector from_token[1], after_token[1];
    float whole_chunk[4];
  };

  Stage stage;
  Middle middle;
  Tile E[1][kIsWide ? 1 : kKeyTiles];
  Tile scores[2];
  Gates gates;
  BackwardUnits<T, 1, 1> units;
  Sums sums;
  SerialPipeline<1> middle_pipeline;
  Scheduler::Shared schedule;
};

/// Looks like a Stage that has room for all its queries.
template <class T, int kKeyTiles>
struct PagedStage {
  PagedChunk<T, kKeyTiles> Q;
  SharedTile<T> (&K)[kKeyTiles];
  const SharedTile<T> (&dO)[1];
};

/// Looks like a Stage whose keys are one tile wide.
template <class T>
struct OneKeyTile {
  SharedTile<T> (&Q)[1];
  SharedTile<T>* K;
  const SharedTile<T> (&dO)[1];
};

template <class Memory>
struct Block : BlockAtWork<BackwardSweep, Memory> {
  using Base = BlockAtWork<BackwardSweep, Memory>;
  using Base::memory, Base::sweep, Base::work;
  using T = Memory::T;
  static constexpr int kKeyTiles = Memory::kKeyTiles;
  using State = Accumulator[kKeyTiles];

  Preparer<BackwardSweep> preparer{sweep, work};
  Worker<Memory> worker{sweep, work, memory, /*index=*/0, {}};
  /// The inverse norm of one row: of K in the first two warps, and of Q in the rest.
  float own_r = 1;

  CW_DEVICE void start() { load_state(worker.E, sweep.first_state(work), worker.window()); }
  CW_DEVICE void finish() const { store_state(sweep.last_state(work), worker.E, worker.window()); }

  CW_DEVICE void compute(int step) {
    auto&& in = inputs(step);
    preparer.step(step, memory.gates, [&] {
      const float r_k = normalize_rows(in.K, /*half=*/0);
      const float r_q = normalize_rows(in.Q, /*half=*/1);
      own_r = thread_index() < kTile ? r_k : r_q;
    });
    if constexpr (Memory::kIsWide) {
      worker.find_state_units(step);
    } else {
      worker.publish_E(step);
    }
    backward_step(step, in, memory.gates);
  }

  CW_DEVICE void backward_step(int step, auto& in, const Gates& gates) {
    constexpr bool kByKeyTiles = Memory::kIsWide && Memory::kGradients;
    const Paged<T, kKeyTiles, ImageSource> S[] = {{memory.middle.S[0], {state_at(step)}}};
    const Paged<T, 2, ImageSource> inverse{memory.middle.inverse, {inverse_at(step)}};
    State local_E;  // It is indexed by a variable, so it lies in local memory.
    if constexpr (kByKeyTiles) copy(local_E, worker.E);
    worker.publish_scores(in, gates);
    sync_group();  // P and A are complete, and E unless it is paged.
    const Operand<T> dV = worker.value_gradients(step, in, S, inverse, gates);
    sync_group();  // No warp still reads T, P or A.
    store(transposed(memory.middle.dV[0]), dV);

    GateTerms terms;
    if constexpr (!kByKeyTiles) update_E<kKeyTiles>(in, S, terms);
    if constexpr (Memory::kGradients) {
      write_sum(sweep.dbeta, step, [&] { return sum_vectors(memory.sums.dbeta); });  // (D12)
      sync_group();  // U and dV are complete.
      unrolled<2>([&](int side) { worker.score_gradient(side, in, gates, terms); });
      sync_group();  // dP and M are complete.
      if (scales()) {
        (thread_index() < kTile ? r_k() : r_q())[thread_index() % kTile] = own_r;
        sync_group();
      }
      if constexpr (kByKeyTiles) {
        go_through_key_tiles(step, in.Q, local_E, terms);
      } else {
        unrolled<kKeyTiles>(
            [&](int p) { write_key_gradients(step, p, p + 1 == kKeyTiles, in, S, terms); });
      }
    }
  }

  /// The rest of a wide block's step, with one tile each of Q, S and E in shared memory. Only that
  /// tile of E is in registers, which leaves room for the three sums of key_gradients().
  CW_DEVICE void go_through_key_tiles(int step, const auto& Q, State& E, GateTerms& terms) {
    const auto* const S = static_cast<const Image*>(state_at(step));
#pragma unroll 1
    for (int p = 0; p < kKeyTiles; ++p) {
      worker.E[0] = E[p];
      fetch(memory.middle.S, S + p, WholeGroup{});
      Q.source.load(memory.stage.Q, p);  // It waits for S too.
      store(memory.E[0][0], worker.rounded_E(0));
      const OneKeyTile<T> in{memory.stage.Q, &memory.stage.K[p], memory.stage.dO};
      update_E<1>(in, memory.middle.S, terms);
      E[p] = worker.E[0];
      sync_group();  // The page of E is complete.
      write_key_gradients(step, 0, p + 1 == kKeyTiles, in, memory.middle.S, terms);
      sync_group();  // This tile of dQ is complete.
      store_part(sweep.dq, memory.stage.Q, step, p);
      sync_group();  // No warp still reads it.
    }
    copy(worker.E, E);
  }

  CW_DEVICE static void copy(State& to, const State& from) {
    unrolled<kKeyTiles>([&](int p) { to[p] = from[p]; });
  }

  template <int kCount>
  CW_DEVICE void update_E(const auto& in, const auto& S, GateTerms& terms) {
    if (Memory::kGradients && sweep.gated())
      terms.whole_chunk += memory.gates.y_last() * worker.template E_dot_S<kCount>(S);
    worker.template start_update_of_E<kCount>(in, memory.gates);
  }

  CW_DEVICE void write_key_gradients(int step, int p, bool last, auto& in, const auto& S,
                                     GateTerms& terms) const {
    KeyGradients d = worker.key_gradients(step, p, last, in, S, memory.gates, terms);
    if (scales()) d = {r_q() * d.Q, r_k() * d.K};
    sync_group();  // No warp still reads these tiles of Q and K.
    worker.store_key_gradients(d, p, in);
  }

  /// In float16 the gradients leave multiplied by r: see gather(). There is no room for r, so it
  /// overwrites two of the gates, which by then are no longer needed.
  CW_DEVICE bool scales() const { return kNeedsUnits<T> && sweep.normalize; }
  CW_DEVICE Vector& r_k() const { return memory.gates.beta; }
  CW_DEVICE Vector& r_q() const { return memory.gates.G; }

  CW_DEVICE void load_stage(int step) const {
    const ChunkRows rows = sweep.rows_at(work, step);
    sweep.k.load(memory.stage.K, rows, work.key_head, 0, WholeGroup{});
    sweep.q.load(memory.stage.Q, rows, work.key_head, 0, WholeGroup{});
    sweep.d_o.load(memory.stage.dO, rows, work.head, work.slice, WholeGroup{});
    fetch(memory.middle.inverse, inverse_at(step), WholeGroup{});
    if constexpr (Memory::kGradients) {
      fetch(memory.middle.S, state_at(step), WholeGroup{});
      sweep.v.load(memory.middle.V, rows, work.head, work.slice, WholeGroup{});
    }
  }

  CW_DEVICE void drain_stage(int step) const {
    if constexpr (Memory::kGradients) {
      if constexpr (!Memory::kIsWide) store_part(sweep.dq, memory.stage.Q, step);
      store_part(sweep.dk, memory.stage.K, step);
      sweep.dv.store(memory.middle.dV, sweep.rows_at(work, step), work.head, work.slice);
      if (sweep.gated()) write_sum(sweep.dg, step, [&] { return gate_gradient(memory.sums); });
    }
  }

  CW_DEVICE void store_part(const TileLoader& to, const auto& tiles, int step,
                            int first = 0) const {
    to.store(tiles, sweep.rows_at(work, step), sweep.part(work), first);
  }

  CW_DEVICE void write_sum(const Tokens& tensor, int step, const auto& sum) const {
    if (warp_in_group() == 0)
      write_scalars(tensor, sweep.rows_at(work, step), sweep.part(work), sum());
  }

  CW_DEVICE decltype(auto) inputs(int step) const {
    auto& in = memory.stage;
    if constexpr (Memory::kIsWide) {
      const ChunkRows rows = sweep.rows_at(work, step);
      return PagedStage<T, kKeyTiles>{{in.Q, {sweep.q, rows, work.key_head}}, in.K, in.dO};
    } else {
      return in;
    }
  }

  CW_DEVICE int chunk_at(int step) const { return work.segment.chunk_from_end(step); }
  CW_DEVICE const void* inverse_at(int step) const {
    return sweep.checkpoints.factors(work, chunk_at(step));
  }
  CW_DEVICE const void* state_at(int step) const {
    return sweep.checkpoints.state(work, chunk_at(step));
  }
};

}  // namespace

void launch_sweep(const BackwardSweep& sweep, void* stream) {
  with_key_tiles(sweep, [&]<class T, int kKeys>() {
    if (sweep.summarizes()) {
      launch_block<Block<Memory<T, kKeys, /*kWithGradients=*/false>>>(sweep, stream);
    } else {
      launch_block<Block<Memory<T, kKeys, /*kWithGradients=*/true>>>(sweep, stream);
    }
  });
}

}  // namespace chunkwise::kernels::delta_rule::portable
