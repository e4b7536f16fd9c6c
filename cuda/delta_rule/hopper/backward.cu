// The backward pass on Hopper: one or two workers, and a producer beside them.
#include "cuda/delta_rule/hopper/backward_producer.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::delta_rule::hopper {
namespace {

template <class Memory>
struct Backward {
  static constexpr int kThreads = (Memory::kWorkers + 1) * kGroup;
  static constexpr int kBlocksPerSm = Memory::kBlocksPerSm;
  using Shared = Memory;
  static_assert(kBlocksPerSm * (sizeof(Shared) + 1024) <= kHopperSharedBytes + 1024,
                "an SM has 228 KB, and each block pays 1 KB");

  static constexpr int kInverseRead = 14;  ///< A barrier that nothing else uses.

  BackwardSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    if (thread_index() == 0) {
      memory.input_pipeline.init(sweep.normalize ? Memory::kNormalizers : 0,
                                 Memory::kWorkers * kGroup);
      memory.middle_pipeline.init(1 + kWarp, Memory::kWorkers * kGroup);
    }
    if (!take_work(sweep, memory.work)) return;

    const int group = group_index();
    if (group < Memory::kWorkers) {
      set_registers<Backward, Memory::kWorkerRegisters>();
      run_worker(memory, Memory::kWorkers == 1 ? 0 : group);
    } else {
      set_registers<Backward, Memory::kProducerRegisters>();
      BackwardProducer<Memory>{sweep, memory.work, memory}.run();
    }
  }

  CW_DEVICE void run_worker(Shared& memory, int index) const {
    Worker<Memory> worker{sweep, memory.work, memory, index, {}};
    load_state(worker.E, sweep.first_state(memory.work), worker.window());
    const int steps = memory.work.segment.chunks();
    for (int step = 0; step < steps; ++step) {
      worker.publish_E();
      if (Memory::kWorkersNormalize && sweep.normalize) {
        memory.input_pipeline.while_raw(step, [&](int slot) {
          auto& in = memory.stages[slot];
          Norms& r = memory.inverse_norms[slot];
          normalize_at_once(index == kQuerySide ? r.q : r.k, index == kQuerySide ? in.Q : in.K);
        });
      }
      memory.input_pipeline.wait_full(step);
      backward_step(worker, memory, step);
      memory.input_pipeline.release(step);  // The producer may now store dQ and dK.
    }
    store_state(sweep.last_state(memory.work), worker.E, worker.window());
  }

  CW_DEVICE void backward_step(Worker<Memory>& worker, Shared& memory, int step) const {
    auto& in = memory.stages[memory.input_pipeline.slot(step)];
    const Gates& gates = memory.gates[memory.input_pipeline.slot(step)];
    const auto& S = memory.middle.S;
    worker.publish_scores(in, gates);
    sync_workers();  // P, A and E are whole.
    if (worker.index < Memory::kValueTiles) {
      const auto& inverse = reinterpret_cast<const Memory::Tile(&)[2]>(memory.middle.inverse);
      const auto dV = worker.value_gradients(step, in, S, inverse, gates);
      sync_threads(kInverseRead, Memory::kValueTiles * kGroup);  // No one still reads T.
      store(transposed(memory.middle.dV[worker.index]), dV);
    }
    sync_workers();  // U and dV are whole, and no one still reads P or A.
    memory.middle_pipeline.wait_full(step);

    GateTerms terms;
    if (Memory::kGradients && sweep.gated) terms.whole_chunk = gates.y_last() * worker.E_dot_S(S);
    worker.start_update_of_E(in, gates);
    if constexpr (Memory::kGradients) {
      unrolled<2 / Memory::kWorkers>(
          [&](int i) { worker.score_gradient(worker.index + i, in, gates, terms); });
      wait_for(worker.E);
      sync_workers();  // dP and M are whole, and the update of E no longer reads Q or K.
      unrolled<Memory::kKeyTiles / Memory::kWorkers>([&](int i) {
        KeyGradients d = worker.key_gradients(step, i, in, S, gates, terms);
        if (finishes_norms({Memory::kKeyTiles, Memory::kValueTiles}) && sweep.normalize) {
          through_norms(d, memory, step, worker.index);
        } else {
          sync_first_groups<Memory::kWorkers>();  // No one still reads these tiles, nor at last dP,
                                                  // M or E.
        }
        worker.hand_over(d, i, in);
      });
    } else {
      memory.middle_pipeline.release(step);
      wait_for(worker.E);
    }
  }

  /// dx = r (dy - (y'dy) y), where y = r x. Each worker has one tile of a row. (D15)
  CW_DEVICE static void through_norms(KeyGradients& d, Shared& memory, int step, int index) {
    const auto& in = memory.stages[memory.input_pipeline.slot(step)];
    const Norms& r = memory.inverse_norms[memory.input_pipeline.slot(step)];
    const auto Q = load(in.Q[index]);
    const auto K = load(in.K[index]);
    const auto share = [](const Accumulator& terms, Vector& sums) {
      RowSums rows;
      rows.add(terms);
      rows.store(sums);
    };
    share(widen(Q) * d.Q, memory.along[index].q);
    share(widen(K) * d.K, memory.along[index].k);
    sync_first_groups<Memory::kWorkers>();  // The sums are whole, and all products have ended.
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

void launch_backward(const BackwardSweep& sweep, DType dtype, BlockShape shape, void* stream) {
  with_kernel_shape(dtype, shape, [&]<class T, int kKeys, int kValues>() {
    if (sweep.summarize) {
      launch(Backward<BackwardMemory<T, kKeys, kValues, false>>{sweep}, sweep.blocks(), stream);
    } else {
      launch(Backward<BackwardMemory<T, kKeys, kValues, true>>{sweep}, sweep.blocks(), stream);
    }
  });
}

}  // namespace chunkwise::kernels::delta_rule::hopper
