// Prepares every chunk of KDA or GDN-2 at once, for sweeps that then only carry the state. A block
// does for one chunk what the forward sweep's prepare() does, and stores the slot. It holds no
// state and takes one tile of keys at a time, so an SM has room for three.
#include "cuda/channels/chunked/factors.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {
namespace {

template <class T>
struct Prepare {
  using L = Layout<Delta, T, /*kIsPaged=*/true>;
  static constexpr int kThreads = kGroup;
  static constexpr int kBlocksPerSm = 3;

  struct Shared {
    Slot<L> slot;
    Barrier loaded;
  };

  PrepareArguments arguments;
  int blocks_at_once = kBlocksPerSm * current_gpu().sms;

  CW_DEVICE void run(Shared& memory) const {
    const ChunkAt chunk = arguments.chunks[block_index()];
    if (chunk.rows.count == 0) return;
    const Inputs& inputs = arguments.inputs;
    Slot<L>& slot = memory.slot;
    slot.clear_scales();
    SerialProducer producer(memory.loaded);

    Levels<L, T> levels(inputs, {slot.scratch.writers, slot.totals, slot.run_decays});
#pragma unroll 1
    for (int p = 0; p < inputs.key_tiles(); ++p) add_tile(levels, producer, slot, chunk, p);
    FactorWriter<L>{inputs, slot}.write(levels);
    store_factors(slot, chunk);
  }

  CW_DEVICE void add_tile(Levels<L, T>& levels, SerialProducer& producer, Slot<L>& slot,
                          const ChunkAt& chunk, int p) const {
    const Inputs& inputs = arguments.inputs;
    KeyTiles<L, T>& keys = slot.operands[0];
    GateTile<T>& gates = slot.scratch.first_gates;
    OperandScales<L, T>& scales = slot.of_keys[0];

    const ChannelActivation activation(inputs.gate_activation, /*may_be_on=*/true, chunk.head, p);
    producer.start([&](auto&& full) {
      wait_for_stores();  // The last tile's operands have left.
      keys.load(gates, inputs, chunk, p, full);
    });
    if (p == 0) {
      BetaInFlight::from(inputs, chunk.rows, chunk.head).store(slot.beta, inputs, chunk.rows);
    }
    if (is_prefetcher()) prefetch_after(keys, chunk, p);
    producer.wait();
    levels.add(keys, scales.units, gates,
               RunDecays(gates, inputs.keys.g.is_float32(), activation, chunk.rows.count));
    if (warp_in_group() == 0) scales.decay.pairs[lane()] = slot.totals.decay_over_chunk();

    fence_async();
    sync_group();  // The operands are complete, and no warp still reads the scratch.
    if (!is_storer()) return;
    put(arguments.prepared.operands.at(chunk.head, chunk.number) + p, &keys, sizeof keys);
    put(arguments.prepared.scales.at(chunk.head, chunk.number) + p, &scales, sizeof scales);
  }

  /// The next tile, or after the last, the first of the block that is likely to follow this one.
  CW_DEVICE void prefetch_after(KeyTiles<L, T>& keys, const ChunkAt& chunk, int p) const {
    const bool is_last = p + 1 == arguments.inputs.key_tiles();
    const std::int64_t later = std::int64_t{block_index()} + blocks_at_once;
    if (is_last && later >= block_count()) return;
    const ChunkAt next = is_last ? arguments.chunks[static_cast<int>(later)] : chunk;
    if (next.rows.count > 0) keys.prefetch(arguments.inputs, next, is_last ? 0 : p + 1);
  }

  CW_DEVICE void store_factors(Slot<L>& slot, const ChunkAt& chunk) const {
    fence_async();
    sync_group();  // They are complete.
    arguments.prepared.with_own_factor(
        chunk, [&](int factor, Triangle& kept) { kept.store(slot.factors[factor]); });
    if (!is_storer()) return;
    put(arguments.scales.at(chunk.head, chunk.number), &slot.scales, sizeof slot.scales);
    wait_for_stores();  // The block may now end.
  }
};

}  // namespace

void launch_prepare(const PrepareArguments& arguments, DType dtype, void* stream) {
  with_type(dtype,
            [&]<class T>() { launch(Prepare<T>{arguments}, arguments.chunks.size(), stream); });
}

}  // namespace chunkwise::kernels::channels::CW_RUNG
