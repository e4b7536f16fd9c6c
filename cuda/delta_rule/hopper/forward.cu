// The forward pass's roles side by side: the solver works ahead of the carriers, and the producer
// ahead of both. Where there is only one solver, finishers stand between it and the carriers.
#include "cuda/delta_rule/hopper/forward_memory.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::delta_rule::hopper {
namespace {

/// Starts copying out the 16 rows that this warp has just stored in each tile.
template <class T>
CW_DEVICE void keep_own_rows(std::byte* image, const SharedTile<T>* tiles, int count) {
  constexpr int kBytes = sizeof(SharedTile<T>) / 4;
  const int warp = warp_role();
  fence_async();
  sync_warp();
  if (elect_one()) {
    for (int i = 0; i < count; ++i) {
      store_bytes(image + (4 * i + warp) * kBytes, tiles[i].rows[16 * warp], kBytes);
    }
    commit_stores();
  }
}

/// Waits until those rows may be overwritten.
CW_DEVICE void wait_for_own_rows() {
  if (elect_one()) wait_for_stores();
  sync_warp();
}

/// Sends a carrier's part of a checkpoint out through shared memory, kAtOnce tiles at a time.
template <class T, int kKeyTiles, int kAtOnce>
struct StateKeeper {
  const Checkpoints& checkpoints;
  const Work& work;
  SharedTile<T> (&tiles)[kAtOnce];
  int chunk, value_tile;

  CW_DEVICE void take(int p, const Operand<T>& rounded) const {
    const int place = p % kAtOnce;
    if (place == 0) wait_for_own_rows();
    store(tiles[place], rounded);
    if (place + 1 < kAtOnce) return;
    const int first = value_tile * kKeyTiles + p - place;
    keep_own_rows(checkpoints.state(work, chunk) + first * Checkpoints::kTileBytes, tiles, kAtOnce);
  }
};

template <class Memory>
struct Producer {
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
      hand_on(inputs, chunk);
    }
  }

  CW_DEVICE void hand_on(const GateInputs& inputs, int chunk) const {
    write_gates(memory.gates_of(chunk), inputs, sweep.scale);
    memory.input_pipeline.fill(chunk);
  }

  /// producer_loop() and prepare_gates() by one warp. It asks for a chunk's gates a turn ahead.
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
      if (loads) hand_on(gates.wait(sweep, work, chunk), chunk);
      if (chunk + 1 < chunks) gates = GatesInFlight::from(sweep, work, chunk + 1);
    }
    if (elect_one()) wait_for_stores();  // The block may now end.
  }

  /// The second half of each chunk's inverse, which the solver has started.
  CW_DEVICE void finish_inverses() const {
    constexpr int kUnusedByOthers = 14;
    const auto sync = [] { sync_threads(kUnusedByOthers, Memory::kFinishers); };
    for (int chunk = 0; chunk < work.segment.chunks(); ++chunk) {
      auto& inverse = memory.factors[memory.factor_pipeline.slot(chunk)].inverse;
      memory.finisher_pipeline.wait_full(chunk);
      finish_inverse(inverse, sync);  // (D4)
      fence_async();
      if (sweep.keeps_inverses(work)) {
        sync();  // T is whole.
        if (warp_role() == 1 && elect_one()) {
          store_bytes(sweep.checkpoints.inverse(work, chunk), inverse, sizeof inverse);
          commit_stores();
          wait_for_stores();
        }
      }
      memory.factor_pipeline.fill(chunk);
    }
  }
};

template <class Memory>
struct Forward {
  static constexpr int kThreads = 4 * kGroup;
  static constexpr int kBlocksPerSm = 1;
  using Shared = Memory;

  ForwardSweep sweep;

  CW_DEVICE void run(Shared& memory) const {
    if (thread_index() == 0) {
      memory.input_pipeline.init(sweep.normalize ? Memory::kNormalizers : 0,
                                 Memory::kCarriers * kGroup);
      memory.factor_pipeline.init(kGroup + (Memory::kHasFinishers ? Memory::kFinishers : 0),
                                  Memory::kCarriers * kGroup);
      memory.finisher_pipeline.init(kGroup, 1);
    }
    if (!take_work(sweep, memory.work)) return;

    const int group = group_index();
    if (group < Memory::kCarriers) {
      set_registers<Forward, Memory::kCarrierRegisters>();
      carry(memory, group);
    } else if (group < Memory::kCarriers + Memory::kSolvers) {
      set_registers<Forward, Memory::kSolverRegisters>();
      solve(memory, group - Memory::kCarriers);
    } else {
      set_registers<Forward, Memory::kProducerRegisters>();
      Producer<Memory>{sweep, memory.work, memory}.run();
    }
  }

  CW_DEVICE void carry(Shared& memory, int tile) const {
    using Keeper =
        StateKeeper<typename Memory::T, Memory::kKeyTiles, Memory::kBudget.checkpoint_tiles>;
    Carrier<Memory> carrier{sweep, memory, tile, {}};
    carrier.part().load(carrier.S);
    const int chunks = memory.work.segment.chunks();
    const auto prepare = [&](int chunk) {  // The two take turns at K, which is the longer job.
      if (!Memory::kCarriersNormalize || chunk >= chunks) return;
      const bool takes_keys = (chunk + tile) % 2 == 0;
      normalize(memory, chunk, takes_keys, !takes_keys);
    };
    prepare(0);
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const Keeper keeper{sweep.checkpoints, memory.work, memory.checkpoint[tile], chunk, tile};
      // As late as the solver allows. Any sooner, the carrier would wait for the loads.
      carrier.step(chunk, keeper, [&] { prepare(chunk + 1); }, [] {});
    }
    carrier.finish();
    wait_for_own_rows();
  }

  /// Normalizes K, and finds the norms of Q, if the call asks for that. (D15)
  CW_DEVICE void normalize(Shared& memory, int chunk, bool keys, bool queries) const {
    if (!sweep.normalize) return;
    memory.input_pipeline.while_raw(chunk, [&](int slot) {
      auto& in = memory.stages[slot];
      if (keys) normalize_at_once(memory.norms(chunk).k, in.K);
      if (queries && Memory::kOutputs) find_inverse_norms(memory.norms(chunk).q, in.Q);
    });
  }

  CW_DEVICE void solve(Shared& memory, int first_chunk) const {
    const Work& work = memory.work;
    const bool keep = !Memory::kHasFinishers && sweep.keeps_inverses(work);
    for (int chunk = first_chunk; chunk < work.segment.chunks(); chunk += Memory::kSolvers) {
      if constexpr (!Memory::kCarriersNormalize)
        normalize(memory, chunk, /*keys=*/true, /*queries=*/true);
      if (keep) wait_for_own_rows();
      const Solver<Memory> solver{sweep, memory};
      solver.step(chunk);
      if constexpr (Memory::kHasFinishers) memory.finisher_pipeline.fill(chunk);
      if constexpr (Memory::kOutputs && Memory::kScoresLate) solver.score_late(chunk);
      fence_async();
      memory.factor_pipeline.fill(chunk);
      const auto& factors = memory.factors[memory.factor_pipeline.slot(chunk)];
      if (keep) keep_own_rows(sweep.checkpoints.inverse(work, chunk), factors.inverse, 2);
    }
    wait_for_own_rows();
  }
};

}  // namespace

void launch_forward(const ForwardSweep& sweep, bool outputs, DType dtype, BlockShape shape,
                    void* stream) {
  with_kernel_shape(dtype, shape, [&]<class T, int kKeys, int kValues>() {
    if (outputs) {
      launch(Forward<ForwardMemory<T, kKeys, kValues, true>>{sweep}, sweep.blocks(), stream);
    } else {
      launch(Forward<ForwardMemory<T, kKeys, kValues, false>>{sweep}, sweep.blocks(), stream);
    }
  });
}

}  // namespace chunkwise::kernels::delta_rule::hopper
