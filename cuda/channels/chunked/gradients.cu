// The gradients of the readers, the writers and the gate. Both sweeps have left their traces, so
// chunks no longer depend on one another, and neither do channels. A block takes one tile of keys
// of one chunk, in four steps:
//
//     1. the sums over the columns
//     2. what passes between runs, on the tensor cores
//     3. what stays within a run, in float32
//     4. the chain rule to the operator's own inputs
//
// A block runs straight through the code once. KDA's is about 110 KB, and must not grow: at 124 KB
// it missed the instruction cache, and was up to 60% slower, depending on where it was loaded.
#include <type_traits>

#include "cuda/channels/chunked/between_runs.cuh"
#include "cuda/channels/chunked/chain_rule.cuh"
#include "cuda/channels/chunked/column_sums.cuh"
#include "cuda/channels/chunked/within_run.cuh"
#include "cuda/tile/launch.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {
namespace {

/// Each union lists what lies in one place, from the first step to the last.
template <class F, class T>
struct GradientMemory {
  struct PlainColumns {
    ColumnTiles<F, T> tiles;
  };

  struct ColumnsWithX : PlainColumns {
    /// v and w, which dv and dw overwrite. They are last, as they may still be leaving in step 3.
    SharedTile<T> x[2];
  };

  struct WithinRuns {
    ChannelRows d_readers[F::kReaders];
    GradientsWithinRuns M[F::kReaders][F::kWriters];
  };

  struct Activation {
    GateTile<T> dg;             ///< The gradient of the activated gate.
    Quad shares[kRuns][kWarp];  ///< Of each run, in the gradients of A_log and dt_bias.
  };

  union {
    KeyTiles<F, T> keys;  ///< The inputs, and at last their gradients.
    ChannelRows d_writers[F::kWriters];
  };
  union {
    GateTile<T> gates;  ///< g, and at last dg.
    BetweenRuns<F, T>::Scores M;
  };
  union {
    std::conditional_t<F::kIsDelta, ColumnsWithX, PlainColumns> columns;
    KeyTiles<F, T> operands;  ///< Each decayed within its run.
    WithinRuns within;
    Activation activation;
  };
  union {
    RunTotals totals;
    Vector passing[kRuns];
  };
  FactorScales scales;
  OperandUnits<F, T> operand_units;
  SharedUnit<T> M_unit;
  Barrier loaded[2];
};

template <class F, class T>
struct ChunkGradients {
  static constexpr int kScores = F::kReaders * F::kWriters;
  /// Whether there are registers for all sums of step 1 at once.
  static constexpr bool kInOnePass = kScores + F::kReaders + F::kWriters <= 5;

  const GradientArguments& arguments;
  GradientMemory<F, T>& memory;
  const ChunkAt& chunk;
  int key_tile;
  const Inputs& inputs = arguments.inputs;
  SerialProducer key_producer{memory.loaded[0]}, column_producer{memory.loaded[1]};
  ColumnSums<F, T> sums{arguments, chunk, key_tile, memory.columns.tiles};
  ChainRule<F, T> chain_rule{arguments, chunk, key_tile, memory.scales.tokens};
  BlockSum M_of_own_run[kScores]{};

  CW_DEVICE void run() {
    Run decays = sum_over_columns();
    add_between_runs(decays);
    const RunVectors<F, T> vectors = hand_over_to_runs();
    const ChannelActivation activation = activation_of_gate();
#pragma unroll 1
    for (int which = 0; which < 2; ++which) {
      // A channel's dg takes the place of its decays. Shifting the pairs would need no selects, but
      // ptxas 13.0 then loses those that it spills.
      const Numbers dg = finish_channel(vectors, decays, which);
      unrolled<kRun>([&](int t) {
        decays[t] = which == 0 ? Pair{dg[t], decays[t].second} : Pair{decays[t].first, dg[t]};
      });
    }
    write_gradients(vectors, /*dg=*/decays, activation);
  }

  CW_DEVICE ChannelActivation activation_of_gate() const {
    return {inputs.gate_activation, F::kIsDelta, chunk.head, key_tile};
  }

  CW_DEVICE float reader_scale(int r, int t) const {
    const TokenScales& scales = memory.scales.tokens;
    if (r == kQ) return at_token(scales.query, t);
    return F::kIsDelta ? at_token(scales.reader, t) : 1.0f;
  }

  CW_DEVICE void load_keys() {
    key_producer.start([&](auto&& full) {
      memory.keys.load(memory.gates, inputs, chunk, key_tile, full);
      fetch(memory.scales, arguments.scales.at(chunk.head, chunk.number), full);
    });
  }

  CW_DEVICE Run find_decays() {
    const ChannelActivation activation = activation_of_gate();
    key_producer.wait();
    const RunDecays run(memory.gates, inputs.keys.g.is_float32(), activation, chunk.rows.count);
    memory.totals.of_run[warp_in_group()].pairs[lane()] = run.total;
    return run.decays;
  }

  /// If x is a multiple of v, a chunk's blocks take turns at the tiles of dv.
  CW_DEVICE bool finds_dv(int tile) const {
    return F::kIsDelta && tile % inputs.key_tiles() == key_tile;
  }

  CW_DEVICE void load_columns(int tile) {
    column_producer.start([&](auto&& full) {
      sums.load(tile, full);
      if constexpr (F::kIsDelta) {
        if (finds_dv(tile)) load_x(tile, full);
      }
    });
    if (tile + 1 < inputs.value_tiles() && is_prefetcher()) sums.prefetch(tile + 1);
  }

  CW_DEVICE void load_x(int tile, auto&& full) const {
    wait_for_stores();  // The last dv has left.
    arguments.v.load(alone(memory.columns.x[0]), chunk.rows, chunk.head, tile, full);
    if (inputs.rule != Rule::gdn2) return;
    inputs.w.load(alone(memory.columns.x[1]), chunk.rows, chunk.head, tile, full);
  }

  CW_DEVICE void write_dv(int tile) {
    auto& [V, W] = memory.columns.x;
    chain_rule.to_values(memory.columns.tiles.gradients[kA], sums.unit_of_gradient(kA, tile), V, W);
    fence_async();
    sync_group();  // They are complete.
    if (!is_storer()) return;
    arguments.dv.store(alone(V), chunk.rows, chunk.head, tile);
    if (inputs.rule == Rule::gdn2) arguments.dw.store(alone(W), chunk.rows, chunk.head, tile);
  }

  /// Step 1. It returns the decays, which it finds while the first columns load.
  CW_DEVICE Run sum_over_columns() {
    const int tiles = inputs.value_tiles();
    Accumulator M[kScores] = {};
    Run decays;
    load_keys();
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) {
      load_columns(tile);
      if (tile == 0) decays = find_decays();
      column_producer.wait();
      sums.add_scores(M, tile);
      if constexpr (kInOnePass) sums.add_states(tile);
      wait_for(M);
      if constexpr (F::kIsDelta) {
        if (finds_dv(tile)) write_dv(tile);
      }
    }
    sync_group();  // No warp still reads the gates, nor in one pass the columns.
    store_scores(M);
    if constexpr (!kInOnePass) add_states_on_the_way_back();
    return decays;
  }

  CW_DEVICE void add_states_on_the_way_back() {
#pragma unroll 1
    for (int tile = inputs.value_tiles() - 1; tile >= 0; --tile) {
      sums.add_states(tile);
      if (tile > 0) column_producer.load([&](auto&& full) { sums.load(tile - 1, full); });
    }
    sync_group();  // No warp still reads the columns.
  }

  CW_DEVICE void store_scores(Accumulator (&M)[kScores]) {
    // Only pairs in the order of time may choose the unit.
    if constexpr (kNeedsUnits<T>) unrolled<kScores>([&](int n) { M[n] = lower(M[n]); });
    const float M_unit = memory.M_unit.choose(M);
    unrolled<kScores>([&](int n) {
      memory.M[n / F::kWriters][n % F::kWriters].store(narrow<T>(per(M_unit) * M[n]));
      unrolled<kRuns>([&](int run) {
        if (run == warp_in_group()) M_of_own_run[n] = block_of(M[n], run);
      });
    });
  }

  /// Step 2.
  CW_DEVICE void add_between_runs(const Run& decays) {
    RunVectors<F, T>(memory.keys, inputs.rule)
        .store_operands(memory.operands, memory.operand_units, decays, {1, 1}, {1, 1},
                        [&](int r, int t) { return reader_scale(r, t); });
    sync_group();  // The operands and M are complete.
    BetweenRuns<F, T> between(memory.operands, memory.operand_units, memory.M, memory.M_unit.get(),
                              memory.totals);
    unrolled<F::kReaders>([&](int r) { between.add_to_reader(sums.d_readers[r], r); });
    between.count_final_state(sums.d_writers, sums.E_dot_S);
    unrolled<F::kWriters>([&](int w) { between.add_to_writer(sums.d_writers[w], w); });
    between.store_passing(memory.passing);
  }

  /// The gradients go to the warps that have their runs. The raw gates come again, for step 4.
  CW_DEVICE RunVectors<F, T> hand_over_to_runs() {
    sync_group();  // No warp still reads the operands or M.
    auto& [d_readers, M] = memory.within;
    unrolled<F::kReaders>([&](int r) { d_readers[r].store(sums.d_readers[r]); });
    unrolled<kScores>([&](int n) { M[n / F::kWriters][n % F::kWriters].store(M_of_own_run[n]); });
    const RunVectors<F, T> vectors(memory.keys, inputs.rule);
    key_producer.start([&](auto&& full) {  // It also waits until every warp has its vectors.
      if (!F::kIsDelta || !inputs.gate_activation.is_on()) return;
      inputs.keys.g.load(memory.gates, chunk.rows, chunk.head, key_tile, full);
    });
    unrolled<F::kWriters>([&](int w) { memory.d_writers[w].store(sums.d_writers[w]); });
    sync_group();  // All gradients are there.
    return vectors;
  }

  /// Step 3, for one of this lane's two channels. It completes the gradients in shared memory, and
  /// returns dg.
  CW_DEVICE Numbers finish_channel(const RunVectors<F, T>& vectors, const Run& decays,
                                   int which) const {
    const auto own = [&](std::uint32_t word) { return unpack<T>(word >> 16 * which).first; };
    const float passing = memory.passing[warp_in_group()][2 * lane() + which];
    WithinRun<F> within{
        make_run([&](int t) { return which == 0 ? decays[t].first : decays[t].second; }),
        {},
        make_run([&](int /*t*/) { return passing; })};
    Numbers M[F::kReaders];
    unrolled<F::kReaders>([&](int r) {
      within.readers[r] =
          make_run([&](int t) { return reader_scale(r, t) * vectors.reader(r, t, own); });
      M[r] = memory.within.d_readers[r].load_own(which);
    });
    within.follow(-1, 1, 0, M);
#pragma unroll 1
    for (int w = 0; w < F::kWriters; ++w) {
      Numbers d_writer = memory.d_writers[w].load_own(which);
      unrolled<kRun>([&](int j) {
        unrolled<F::kReaders>([&](int r) { M[r] = memory.within.M[r][w].column(j); });
        const auto word = w == 0 ? vectors.writers[0][j] : vectors.writers[F::kWriters - 1][j];
        d_writer[j] = within.follow(j, own(word), d_writer[j], M);
      });
      memory.d_writers[w].store_own(which, d_writer);
    }
    unrolled<F::kReaders>(
        [&](int r) { memory.within.d_readers[r].store_own(which, within.d_readers[r]); });
    return within.dg;
  }

  /// Step 4.
  CW_DEVICE void write_gradients(const RunVectors<F, T>& vectors, const Run& dg,
                                 const ChannelActivation& activation) {
    auto& d_readers = memory.within.d_readers;
    const auto as_it_is = [&](ChannelRows& rows) {
      const Run gradient = rows.load_own();
      return chain_rule.rounded([&](int t) { return gradient[t]; });
    };
    PackedRun readers[F::kReaders]{chain_rule.to_queries(d_readers[kQ].load_own())};
    PackedRun writers[F::kWriters];
    if constexpr (F::kIsDelta) {
      writers[0] = chain_rule.to_keys(vectors, d_readers[kA].load_own(),
                                      memory.d_writers[0].load_own(), readers[kA]);
    } else {
      if constexpr (F::kSolves) readers[kA] = as_it_is(d_readers[kA]);
      unrolled<F::kWriters>([&](int w) { writers[w] = as_it_is(memory.d_writers[w]); });
    }
    key_producer.wait();
    sync_group();  // No warp still reads the gradients in float32.

    unrolled<F::kReaders>([&](int r) { store_run(memory.keys.readers[r], readers[r]); });
    unrolled<F::kWriters>([&](int w) { store_run(memory.keys.writers[w], writers[w]); });
    if (activation.is_on()) {
      memory.activation.dg.store(/*is_float32=*/true, dg);
      memory.activation.shares[warp_in_group()][lane()] =
          chain_rule.to_raw_gate(memory.gates, memory.activation.dg, activation);
    } else {
      memory.gates.store(arguments.results.g.is_float32(), dg);
    }
    fence_async();
    sync_group();  // The results are complete.
    if (activation.is_on()) chain_rule.to_parameters(memory.activation.shares);
    if (is_storer()) store_results();
  }

  CW_DEVICE void store_results() const {
    arguments.results.g.store(memory.gates, chunk.rows, chunk.head, key_tile);
    memory.keys.for_each(arguments.results, inputs.rule,
                         [&](auto& tiles, const TileLoader& tensor, bool /*is_shared*/) {
                           tensor.store(tiles, chunk.rows, chunk.head, key_tile);
                         });
    wait_for_stores();  // The block may now end.
  }
};

template <class F, class T>
struct Gradients {
  using Shared = GradientMemory<F, T>;
  static constexpr int kThreads = kGroup;
  static constexpr int kBlocksPerSm = 2;

  GradientArguments arguments;

  /// Blocks that read the same columns are neighbours, so that they share them in the L2 cache.
  CW_DEVICE void run(Shared& memory) const {
    const int key_tiles = arguments.inputs.key_tiles();
    const int key_tile = block_index() % key_tiles;
    const ChunkAt chunk = arguments.chunks[block_index() / key_tiles];
    if (chunk.rows.count == 0) return clear_parts(chunk, key_tile);
    ChunkGradients<F, T>{arguments, memory, chunk, key_tile}.run();
  }

  /// For a number that no chunk has.
  CW_DEVICE void clear_parts(const ChunkAt& chunk, int key_tile) const {
    const Table<Pair>& parts = arguments.parameter_sums.parts;
    const int channel = kTile * key_tile + thread_index();
    if (thread_index() < kTile && channel < parts.size) {
      parts.at(chunk.head, chunk.number)[channel] = Pair{};
    }
  }
};

}  // namespace

void launch_gradients(const GradientArguments& arguments, DType dtype, void* stream) {
  const Inputs& inputs = arguments.inputs;
  const std::int64_t blocks = arguments.chunks.size() * inputs.key_tiles();
  with_family(inputs.rule, [&]<class F>() {
    with_type(dtype, [&]<class T>() { launch(Gradients<F, T>{arguments}, blocks, stream); });
  });
}

}  // namespace chunkwise::kernels::channels::CW_RUNG
