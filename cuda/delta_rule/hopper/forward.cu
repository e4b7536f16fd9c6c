// The forward pass's roles side by side: the solver works ahead of the carriers, and the producer
// ahead of both.
#define CW_HOLD_THREAD_INDEX

#include "cuda/delta_rule/hopper/forward_memory.cuh"
#include "cuda/sweep/hopper/block.cuh"
#include "cuda/sweep/stops.cuh"

namespace chunkwise::kernels::delta_rule::hopper {
namespace {

/// Of a piece's chunks, the first that falls to a role's member `index`, if `members` take turns at
/// the items.
CW_DEVICE int first_turn(int index, int members, int first_item) {
  return static_cast<int>((index + members - static_cast<unsigned>(first_item) % members) %
                          members);
}

/// The last warpgroup. input_pipeline.cuh says what each of its warps does.
template <class Memory>
struct ProducerWarps : BlockAtWork<ForwardSweep, Memory> {
  using Base = BlockAtWork<ForwardSweep, Memory>;
  using Base::first_item, Base::item, Base::memory, Base::steps, Base::sweep, Base::work;

  CW_DEVICE void run() const {
    const int warp = warp_role();
    if (warp == kCopyWarp) {
      if (!elect_one()) return;
      for (int chunk = 0; chunk < steps(); ++chunk) {
        memory.input_pipeline.wait_free(item(chunk));
        copy(chunk);
      }
    } else if (warp < kGateWarp + Memory::kGateWarps) {
      prepare_gates(warp - kGateWarp);
    }
  }

  /// One lane stores what is in a free stage, and loads the chunk into it.
  CW_DEVICE void copy(int chunk) const {
    const ForwardProducer<Memory> producer{sweep, work, memory};
    Destination& destination = memory.destinations[memory.input_pipeline.slot(item(chunk))];
    if (item(chunk) >= Memory::kStages) producer.drain_stage(item(chunk), destination);
    producer.load_stage(chunk, item(chunk));
    if constexpr (Memory::kOutputs) destination = producer.destination(chunk);
  }

  /// After the last piece.
  CW_DEVICE void drain_all_stages() const {
    if (warp_role() != kCopyWarp || !elect_one()) return;
    for (int last = larger(first_item - Memory::kStages, 0); last < first_item; ++last) {
      memory.input_pipeline.wait_released(last);
      ForwardProducer<Memory>{sweep, work, memory}.drain_stage(
          last, memory.destinations[memory.input_pipeline.slot(last)]);
    }
    wait_for_stores();  // The block may now end.
  }

  CW_DEVICE void prepare_gates(int index) const {
    for (int chunk = first_turn(index, Memory::kGateWarps, first_item); chunk < steps();
         chunk += Memory::kGateWarps) {
      const GateInputs inputs = read_gates(sweep, work, chunk);
      memory.input_pipeline.wait_free(item(chunk));
      write_gates(memory.gates_of(item(chunk)), inputs, sweep.scale);
      memory.input_pipeline.fill(item(chunk));
    }
  }
};

template <class Memory>
struct Block : BlockAtWork<ForwardSweep, Memory> {
  using Base = BlockAtWork<ForwardSweep, Memory>;
  using Base::first_item, Base::item, Base::memory, Base::steps, Base::sweep, Base::work;

  struct Carriers : Role<Memory::kCarriers, Memory::kCarrierRegisters> {};
  struct Solvers : Role<Memory::kSolvers, Memory::kSolverRegisters> {};
  struct Producer : Role<1, Memory::kProducerRegisters> {};
  using Roles = RoleList<Carriers, Solvers, Producer>;

  CW_DEVICE static void set_up(const ForwardSweep& sweep, Memory& memory) {
    if (thread_index() != 0) return;
    constexpr int kCarrierThreads = Memory::kCarriers * kGroup;
    memory.input_pipeline.init(sweep.normalize ? Memory::kNormalizers : 0, kCarrierThreads);
    memory.inverse_pipeline.init(/*producers=*/kGroup, kCarrierThreads);
    memory.score_pipeline.init(/*producers=*/kGroup, kCarrierThreads);
  }

  CW_DEVICE void play(Carriers /*role*/, int tile) const {
    Carrier<Memory> carrier{sweep, work, memory, tile, {}};
    carrier.start();
    prepare(tile, 0);
    if constexpr (Memory::kOutputs) {
      Stops stops(sweep, work);
      int chunk = 0;
      do {
        for (; chunk < stops.step(); ++chunk) carry(carrier, chunk);
        carrier.part().store(carrier.S, stops.state());
      } while (stops.next());
    } else {
      const int chunks = steps();
      for (int chunk = 0; chunk < chunks; ++chunk) carry(carrier, chunk);
      carrier.finish();
    }
  }

  CW_DEVICE void carry(Carrier<Memory>& carrier, int chunk) const {
    using Keeper =
        StateKeeper<Kept, typename Memory::T, Memory::kKeyTiles, Memory::kBudget.checkpoint_tiles>;
    const int tile = carrier.tile;
    const Keeper keeper{sweep.checkpoints, work, memory.checkpoint[tile], chunk, tile};
    if constexpr (Memory::kCarriersScore) {
      if ((item(chunk) + tile) % 2 == 0) Solver<Memory>{sweep, memory}.score(item(chunk));
    }
    // The next chunk is normalized as late as possible. Any sooner, it would not have loaded yet.
    carrier.step(chunk, item(chunk), keeper, [&] { prepare(tile, chunk + 1); }, [] {});
  }

  /// The two carriers take turns at normalizing K, the longer job.
  CW_DEVICE void prepare(int tile, int chunk) const {
    if (!Memory::kCarriersNormalize || chunk >= steps()) return;
    const bool takes_keys = (item(chunk) + tile) % 2 == 0;
    normalize(item(chunk), takes_keys, !takes_keys);
  }

  /// Two solvers take alternate chunks.
  CW_DEVICE void play(Solvers /*role*/, int index) const {
    const Solver<Memory> solver{sweep, memory};
    const int end = item(steps());
    for (int item = first_item + first_turn(index, Memory::kSolvers, first_item); item < end;
         item += Memory::kSolvers) {
      if constexpr (!Memory::kCarriersNormalize) normalize(item, /*keys=*/true, /*queries=*/true);
      if (sweep.checkpoints.data) wait_for_own_rows();
      solver.template invert</*kScores=*/Memory::kOutputs && !Memory::kCarriersScore>(item);
      if (sweep.keeps_inverses(work)) {
        keep_own_rows(sweep.checkpoints.factors(work, item - first_item),
                      memory.factors[memory.inverse_pipeline.slot(item)].inverse, 2);
      }
    }
  }

  CW_DEVICE void play(Producer /*role*/, int /*index*/) const {
    ProducerWarps<Memory>{*this}.run();
  }

  CW_DEVICE static void retire(Carriers /*role*/) { wait_for_own_rows(); }
  CW_DEVICE static void retire(Solvers /*role*/) { wait_for_own_rows(); }
  CW_DEVICE void retire(Producer /*role*/) const {
    ProducerWarps<Memory>{*this}.drain_all_stages();
  }

  /// Normalizes K, and finds the norms of Q, if the call asks for that. (D15)
  CW_DEVICE void normalize(int item, bool keys, bool queries) const {
    if (!sweep.normalize) return;
    memory.input_pipeline.while_raw(item, [&](int slot) {
      auto& in = memory.stages[slot];
      if (keys) normalize_at_once(memory.norms(item).k, in.K);
      if constexpr (Memory::kOutputs) {
        if (queries) find_inverse_norms(memory.norms(item).q, in.Q);
      }
    });
  }
};

template <class T, int kKeys, int kValues, bool kOutputs>
void launch_forward(const ForwardSweep& sweep, void* stream) {
  launch_block<Block<ForwardMemory<T, kKeys, kValues, kOutputs>>>(sweep, stream);
}

}  // namespace

void launch_sweep(const ForwardSweep& sweep, void* stream) {
  with_key_tiles(sweep, [&]<class T, int kKeys>() {
    constexpr int kValues = kValueTilesBeside<kKeys>;
    if (!sweep.outputs) return launch_forward<T, kKeys, kValues, /*kOutputs=*/false>(sweep, stream);
    if (sweep.block.value_tiles == 1)
      return launch_forward<T, kKeys, 1, /*kOutputs=*/true>(sweep, stream);
    launch_forward<T, kKeys, kValues, /*kOutputs=*/true>(sweep, stream);
  });
}

}  // namespace chunkwise::kernels::delta_rule::hopper
