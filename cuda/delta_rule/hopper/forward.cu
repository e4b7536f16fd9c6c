// The forward pass's roles side by side: the solver works ahead of the carriers, and the producer
// ahead of both. Where there is only one solver, finishers stand between it and the carriers.
#include "cuda/delta_rule/hopper/forward_memory.cuh"
#include "cuda/sweep/hopper/block.cuh"

namespace chunkwise::kernels::delta_rule::hopper {
namespace {

/// The last warpgroup. input_pipeline.cuh says what each of its warps does.
template <class Memory>
struct ProducerWarps {
  const ForwardSweep& sweep;
  const Work& work;
  Memory& memory;

  CW_DEVICE void run() const {
    const int warp = warp_role();
    const ForwardProducer<Memory> producer{sweep, work, memory};
    if constexpr (Memory::kHasFinishers) {
      warp == kCopyWarp ? copy_with_gates(producer) : finish_inverses();
    } else if (warp == kCopyWarp) {
      if (elect_one()) producer_loop(memory.input_pipeline, work.segment.chunks(), producer);
    } else if (warp < kGateWarp + Memory::kGateWarps) {
      prepare_gates(warp - kGateWarp);
    }
  }

  CW_DEVICE void prepare_gates(int first) const {
    for (int chunk = first; chunk < work.segment.chunks(); chunk += Memory::kGateWarps) {
      const GateInputs inputs = read_gates(sweep, work, chunk);
      memory.input_pipeline.wait_free(chunk);
      publish_gates(inputs, chunk);
    }
  }

  CW_DEVICE void publish_gates(const GateInputs& inputs, int chunk) const {
    write_gates(memory.gates_of(chunk), inputs, sweep.scale);
    memory.input_pipeline.fill(chunk);
  }

  /// producer_loop() and prepare_gates() by one warp. It starts the loads of a chunk's gates one
  /// chunk early.
  CW_DEVICE void copy_with_gates(const ForwardProducer<Memory>& producer) const {
    const int chunks = work.segment.chunks();
    GatesInFlight gates{};
    if (chunks > 0) gates = GatesInFlight::from(sweep, work, 0);
    for (int chunk = 0; chunk < chunks + Memory::kStages; ++chunk) {
      const bool loads = chunk < chunks;
      memory.input_pipeline.wait_free(chunk);
      if (elect_one()) {
        if (chunk >= Memory::kStages) producer.drain_stage(chunk - Memory::kStages);
        if (loads) producer.load_stage(chunk);
      }
      if (loads) publish_gates(gates.wait(sweep, work, chunk), chunk);
      if (chunk + 1 < chunks) gates = GatesInFlight::from(sweep, work, chunk + 1);
    }
    if (elect_one()) wait_for_stores();  // The block may now end.
  }

  /// The second half of each chunk's inverse, which the solver has started.
  CW_DEVICE void finish_inverses() const {
    const auto sync = [] { sync_threads(kSpareBarrier, Memory::kFinishers); };
    for (int chunk = 0; chunk < work.segment.chunks(); ++chunk) {
      auto& inverse = memory.factors[memory.factor_pipeline.slot(chunk)].inverse;
      memory.finisher_pipeline.wait_full(chunk);
      finish_inverse(inverse, sync);  // (D4)
      fence_async();
      if (sweep.keeps_inverses(work)) {
        sync();  // T is complete.
        if (warp_role() == 1 && elect_one()) {
          store_bytes(sweep.checkpoints.factors(work, chunk), inverse, sizeof inverse);
          commit_stores();
          wait_for_stores();
        }
      }
      memory.factor_pipeline.fill(chunk);
    }
  }
};

template <class Memory>
struct Block : BlockAtWork<ForwardSweep, Memory> {
  using Base = BlockAtWork<ForwardSweep, Memory>;
  using Base::memory, Base::steps, Base::sweep, Base::work;

  struct Carriers : Role<Memory::kCarriers, Memory::kCarrierRegisters> {};
  struct Solvers : Role<Memory::kSolvers, Memory::kSolverRegisters> {};
  struct Producer : Role<1, Memory::kProducerRegisters> {};
  using Roles = RoleList<Carriers, Solvers, Producer>;

  CW_DEVICE static void set_up(const ForwardSweep& sweep, Memory& memory) {
    if (thread_index() != 0) return;
    constexpr int kCarrierThreads = Memory::kCarriers * kGroup;
    constexpr int kSolverThreads = kGroup + (Memory::kHasFinishers ? Memory::kFinishers : 0);
    memory.input_pipeline.init(sweep.normalize ? Memory::kNormalizers : 0, kCarrierThreads);
    memory.factor_pipeline.init(kSolverThreads, kCarrierThreads);
    memory.finisher_pipeline.init(/*producers=*/kGroup, /*consumers=*/1);
  }

  CW_DEVICE void play(Carriers /*role*/, int tile) const {
    using Keeper =
        StateKeeper<Kept, typename Memory::T, Memory::kKeyTiles, Memory::kBudget.checkpoint_tiles>;
    Carrier<Memory> carrier{sweep, work, memory, tile, {}};
    carrier.part().load(carrier.S);
    const int chunks = steps();
    const auto prepare = [&](int chunk) {  // The two carriers take turns at K, the longer job.
      if (!Memory::kCarriersNormalize || chunk >= chunks) return;
      const bool takes_keys = (chunk + tile) % 2 == 0;
      normalize(chunk, takes_keys, !takes_keys);
    };
    prepare(0);
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const Keeper keeper{sweep.checkpoints, work, memory.checkpoint[tile], chunk, tile};
      // The next chunk is normalized as late as possible. Any sooner, it would not have loaded yet.
      carrier.step(chunk, keeper, [&] { prepare(chunk + 1); }, [] {});
    }
    carrier.finish();
    wait_for_own_rows();
  }

  /// Two solvers take alternate chunks.
  CW_DEVICE void play(Solvers /*role*/, int first_chunk) const {
    const bool keep = !Memory::kHasFinishers && sweep.keeps_inverses(work);
    for (int chunk = first_chunk; chunk < steps(); chunk += Memory::kSolvers) {
      if constexpr (!Memory::kCarriersNormalize) normalize(chunk, /*keys=*/true, /*queries=*/true);
      if (keep) wait_for_own_rows();
      const Solver<Memory> solver{sweep, memory};
      solver.step(chunk);
      if constexpr (Memory::kHasFinishers) memory.finisher_pipeline.fill(chunk);
      if constexpr (Memory::kOutputs && Memory::kScoresLate) solver.score_late(chunk);
      fence_async();
      memory.factor_pipeline.fill(chunk);
      const auto& factors = memory.factors[memory.factor_pipeline.slot(chunk)];
      if (keep) keep_own_rows(sweep.checkpoints.factors(work, chunk), factors.inverse, 2);
    }
    wait_for_own_rows();
  }

  CW_DEVICE void play(Producer /*role*/, int /*index*/) const {
    ProducerWarps<Memory>{sweep, work, memory}.run();
  }

  /// Normalizes K, and finds the norms of Q, if the call asks for that. (D15)
  CW_DEVICE void normalize(int chunk, bool keys, bool queries) const {
    if (!sweep.normalize) return;
    memory.input_pipeline.while_raw(chunk, [&](int slot) {
      auto& in = memory.stages[slot];
      if (keys) normalize_at_once(memory.norms(chunk).k, in.K);
      if (queries && Memory::kOutputs) find_inverse_norms(memory.norms(chunk).q, in.Q);
    });
  }
};

}  // namespace

void launch_sweep(const ForwardSweep& sweep, void* stream) {
  with_key_tiles(sweep, [&]<class T, int kKeys>() {
    constexpr int kValues = kValueTilesBeside<kKeys>;
    if (sweep.outputs) {
      launch_block<Block<ForwardMemory<T, kKeys, kValues, /*kWithOutputs=*/true>>>(sweep, stream);
    } else {
      launch_block<Block<ForwardMemory<T, kKeys, kValues, /*kWithOutputs=*/false>>>(sweep, stream);
    }
  });
}

}  // namespace chunkwise::kernels::delta_rule::hopper
