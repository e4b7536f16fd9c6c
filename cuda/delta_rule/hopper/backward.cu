// The backward pass on Hopper: one or two workers, and a producer beside them.
#include "cuda/delta_rule/hopper/backward_producer.cuh"
#include "cuda/sweep/hopper/block.cuh"

namespace chunkwise::kernels::delta_rule::hopper {
namespace {

template <class Memory>
struct Block : BlockAtWork<BackwardSweep, Memory> {
  using Base = BlockAtWork<BackwardSweep, Memory>;
  using Base::memory, Base::sweep, Base::work;

  struct Workers : Role<Memory::kWorkers, Memory::kWorkerRegisters> {};
  struct Producer : Role<1, Memory::kProducerRegisters> {};
  using Roles = RoleList<Workers, Producer>;
  static constexpr int kBlocksPerSm = Memory::kBlocksPerSm;

  CW_DEVICE static void set_up(const BackwardSweep& sweep, Memory& memory) {
    if (thread_index() != 0) return;
    constexpr int kWorkerThreads = Memory::kWorkers * kGroup;
    memory.input_pipeline.init(sweep.normalize ? Memory::kNormalizers : 0, kWorkerThreads);
    memory.middle_pipeline.init(/*producers=*/1 + kWarp, kWorkerThreads);
  }

  CW_DEVICE void play(Producer /*role*/, int /*index*/) const {
    BackwardProducer<Memory>{sweep, work, memory}.run();
  }

  CW_DEVICE void play(Workers /*role*/, int index) const {
    Worker<Memory> worker{sweep, work, memory, index, {}};
    load_state(worker.E, sweep.first_state(work), worker.window());
    const int steps = this->steps();
    for (int step = 0; step < steps; ++step) {
      worker.publish_E(step);
      if (Memory::kWorkersNormalize && sweep.normalize) {
        memory.input_pipeline.while_raw(step, [&](int slot) {
          auto& in = memory.stages[slot];
          Norms& r = memory.inverse_norms[slot];
          normalize_at_once(index == kQuerySide ? r.q : r.k, index == kQuerySide ? in.Q : in.K);
        });
      }
      memory.input_pipeline.wait_full(step);
      backward_step(worker, step);
      memory.input_pipeline.release(step);  // The producer may now store dQ and dK.
    }
    store_state(sweep.last_state(work), worker.E, worker.window());
  }

  CW_DEVICE void backward_step(Worker<Memory>& worker, int step) const {
    auto& in = memory.stages[memory.input_pipeline.slot(step)];
    const BlockGates& gates = memory.gates[memory.input_pipeline.slot(step)];
    const auto& S = memory.middle.S;
    worker.publish_scores(in, gates);
    sync_workers();  // P, A and E are complete.
    if (worker.index < Memory::kValueTiles) {
      const auto& inverse = reinterpret_cast<const Memory::Tile(&)[2]>(memory.middle.inverse);
      const auto dV = worker.value_gradients(step, in, S, inverse, gates);
      sync_threads(kSpareBarrier, Memory::kValueTiles * kGroup);  // No warp still reads T.
      store(transposed(memory.middle.dV[worker.index]), dV);
    }
    sync_workers();  // U and dV are complete, and no warp still reads P or A.
    memory.middle_pipeline.wait_full(step);

    GateTerms terms;
    if (Memory::kGradients && sweep.gated()) terms.whole_chunk = gates.y_last() * worker.E_dot_S(S);
    worker.start_update_of_E(in, gates);
    if constexpr (Memory::kGradients) {
      unrolled<2 / Memory::kWorkers>(
          [&](int i) { worker.score_gradient(worker.index + i, in, gates, terms); });
      wait_for(worker.E);
      sync_workers();  // dP and M are complete, and the update of E no longer reads Q or K.
      constexpr int kTiles = Memory::kKeyTiles / Memory::kWorkers;
      unrolled<kTiles>([&](int i) {
        KeyGradients d = worker.key_gradients(step, i, i + 1 == kTiles, in, S, gates, terms);
        if (finishes_norms(Memory::kKeyTiles) && sweep.normalize) {
          through_norms(d, step, worker.index);
        } else {
          if (kNeedsUnits<typename Memory::T> && sweep.normalize) {
            const Norms& r = memory.inverse_norms[memory.input_pipeline.slot(step)];
            d = {r.q * d.Q, r.k * d.K};  // See gather().
          }
          // No worker still reads these tiles of Q and K, nor after the last tile dP, M or E.
          sync_first_groups<Memory::kWorkers>();
        }
        worker.store_key_gradients(d, i, in);
      });
    } else {
      memory.middle_pipeline.release(step);
      wait_for(worker.E);
    }
  }

  /// dx = r (dy - (y'dy) y), where y = r x. Each worker has one tile of a row. (D15)
  CW_DEVICE void through_norms(KeyGradients& d, int step, int index) const {
    const auto& in = memory.stages[memory.input_pipeline.slot(step)];
    const Norms& r = memory.inverse_norms[memory.input_pipeline.slot(step)];
    const auto Q = load(in.Q[index]);
    const auto K = load(in.K[index]);
    store_row_sums(memory.along[index].q, widen(Q) * d.Q);
    store_row_sums(memory.along[index].k, widen(K) * d.K);
    sync_first_groups<Memory::kWorkers>();  // The sums are complete, and all products have ended.
    const auto along = [&](Vector Norms::* which) {
      return make_tile([&](int i) {
        float sum = 0;
        for (const Norms& of_worker : memory.along) sum += (of_worker.*which).at_row(i);
        return sum;
      });
    };
    d.Q = r.q * (d.Q - along(&Norms::q) * widen(Q));
    d.K = r.k * (d.K - along(&Norms::k) * widen(K));
  }

  /// Makes what each worker has stored visible to the products of all.
  CW_DEVICE static void sync_workers() {
    fence_async();
    sync_first_groups<Memory::kWorkers>();
  }
};

}  // namespace

void launch_sweep(const BackwardSweep& sweep, void* stream) {
  with_key_tiles(sweep, [&]<class T, int kKeys>() {
    constexpr int kValues = kValueTilesBeside<kKeys>;
    if (sweep.summarizes()) {
      launch_block<Block<BackwardMemory<T, kKeys, kValues, /*kWithGradients=*/false>>>(sweep,
                                                                                       stream);
    } else {
      launch_block<Block<BackwardMemory<T, kKeys, kValues, /*kWithGradients=*/true>>>(sweep,
                                                                                      stream);
    }
  });
}

}  // namespace chunkwise::kernels::delta_rule::hopper
