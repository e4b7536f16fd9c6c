// The chunked forward pass, role by role. Nothing between its inputs and its results goes through
// global memory.
//
//     producer ---- Q, K, V, gates ----> solver ---- T, P ----> carriers ---- O ----> producer
//
// The solver does all that does not depend on the state. Each carrier keeps 64 value channels of
// the state in its registers from the first chunk to the last. Carriers compute every product
// transposed, with tokens as columns, so that each result is already the left operand of the next.
// The labels are those of docs/delta-rule.md. In float16 each operand also has units, which
// tile/range.cuh explains; in bfloat16 they are all 1, and compile to nothing.
//
// The pipelines know a chunk as an `item`: its number among all that the block has taken.
#pragma once

#include <type_traits>

#include "cuda/delta_rule/chunked/gates.cuh"
#include "cuda/tile/inverse.cuh"
#include "cuda/tile/range.cuh"
#include "cuda/tile/sums.cuh"

namespace chunkwise::kernels::delta_rule::CW_RUNG {

/// A chunk's inputs, if it only updates the state.
template <class T, int kKeyTiles, int kValueTiles>
struct StateInputs {
  SharedTile<T> K[kKeyTiles];
  SharedTile<T> V[kValueTiles];
};

/// With queries. The output O overwrites V.
template <class T, int kKeyTiles, int kValueTiles>
struct OutputInputs : StateInputs<T, kKeyTiles, kValueTiles> {
  SharedTile<T> Q[kKeyTiles];
};

template <class T, int kKeyTiles, int kValueTiles, bool kOutputs>
using ForwardStage = std::conditional_t<kOutputs, OutputInputs<T, kKeyTiles, kValueTiles>,
                                        StateInputs<T, kKeyTiles, kValueTiles>>;

/// The parts of a chunk that do not depend on the state. (D4)
template <class T>
struct Factors {
  SharedTile<T> inverse[2];  ///< T, as a sum of two terms: see tile/inverse.cuh.
  SharedTile<T> P;           ///< Multiplied by the call's scale.
};

/// The same in two tiles. If P is needed, it overwrites T once U has been found.
template <class T>
union CompactFactors {
  SharedTile<T> inverse[2];
  SharedTile<T> P;
};

/// The units that the roles share, in float16.
template <class T, int kFactorSlots, int kCarriers, bool kOutputs = true>
struct ForwardUnits {
  struct None {};

  std::conditional_t<kOutputs, Vector[kFactorSlots], None> P;
  SharedUnit<T, kCarriers> S[2];  ///< For even and odd chunks, so that no other barrier is needed.
};

template <class Memory>
struct Solver {
  using T = Memory::T;

  const ForwardSweep& sweep;
  Memory& memory;

  /// Writes T, and with kScores P too. They then share their decays and their waits. (D4)
  template <bool kScores = false>
  CW_DEVICE void invert(int item) const {
    const auto& in = memory.stages[memory.input_pipeline.slot(item)];
    BlockGates& gates = memory.gates_of(item);
    Accumulator A;
    Accumulator P;

    memory.input_pipeline.wait_full(item);
    multiply_rows(A, in.K, in.K);
    if constexpr (kScores) multiply_rows(P, in.Q, in.K);
    if (Memory::kOutputs && sweep.normalize) scale_outputs(item, gates);
    const BlockDecays D(gates, gates.columns);
    const BlockDecays minus_beta_D = D.times(-1.0f * own_rows(gates.beta));
    if constexpr (kScores) {
      const BlockDecays scale_D = D.times(query_scales(item));
      wait_for(A, P);
      scale_D.apply_to(P);
      const auto scores = addend<T>(P);
      store_inverse(item, A, minus_beta_D);
      store_scores(item, scores);
    } else {
      wait_for(A);
      store_inverse(item, A, minus_beta_D);
      fence_async();
    }
    memory.inverse_pipeline.fill(item);
  }

  /// Writes P alone. Whichever warpgroup has the time may do this. (D4)
  CW_DEVICE void score(int item) const {
    const auto& in = memory.stages[memory.input_pipeline.slot(item)];
    const BlockGates& gates = memory.gates_of(item);
    Accumulator P;
    memory.input_pipeline.wait_full(item);
    multiply_rows(P, in.Q, in.K);
    const BlockDecays scale_D = BlockDecays(gates, gates.columns).times(query_scales(item));
    wait_for(P);
    scale_D.apply_to(P);
    store_scores(item, addend<T>(P));
  }

  /// It overwrites A, which is K K'.
  CW_DEVICE void store_inverse(int item, Accumulator& A, const BlockDecays& minus_beta_D) const {
    const BlockSum own = diagonal_block(A);
    unrolled<3>([&](int j) { minus_beta_D.apply_left_of_diagonal(A, j); });
    const BlockSum own_inverse =
        invert_block(minus_beta_D.applied_on_diagonal(own), diagonal_for(item, own));
    memory.inverse_pipeline.wait_free(item);
    auto& inverse = memory.factors[memory.inverse_pipeline.slot(item)].inverse;
    complete_inverse</*kCrowded=*/true>(inverse, A, own_inverse);
  }

  CW_DEVICE void store_scores(int item, const RowsInUnits<T>& scores) const {
    const int slot = memory.inverse_pipeline.slot(item);
    memory.score_pipeline.wait_free(item);
    store(memory.factors[slot].P, scores.rounded);
    scores.store_units(memory.units.P[slot]);
    fence_async();
    memory.score_pipeline.fill(item);
  }

  CW_DEVICE void scale_outputs(int item, Gates& gates) const {
    for_own_rows(query_scales(item),
                 [&](int t, float own) { gates.scale_y[t] = own * gates.y[t]; });
  }

  /// The diagonal of the matrix that T inverts. It is 1, but for the error in a key's squared
  /// length from rounding it after its norm. Putting that error here takes it out of beta k'k,
  /// where it could carry a step past 2 and make it expand. The exact k'k is 1 - epsilon r^2. (D15)
  CW_DEVICE Pair diagonal_for(int item, const BlockSum& A) const {
    if (!sweep.normalize) return {1, 1};
    const Pair r = own_rows(memory.norms(item).k);
    return diagonal_of(A) + kNormEpsilon * r * r;
  }

  /// The scale of this thread's rows of P. A token's output is linear in its query, so Q is never
  /// normalized: its r joins the scale, in P and in the gates. (D15)
  CW_DEVICE Pair query_scales(int item) const {
    if (!sweep.normalize) return {sweep.scale, sweep.scale};
    return sweep.scale * own_rows(memory.norms(item).q);
  }
};

template <class Memory>
struct Carrier {
  using T = Memory::T;
  static constexpr int kKeyTiles = Memory::kKeyTiles;

  /// O is stored while the state is updated, unless there are too few registers for both.
  static constexpr bool kOutputFirst = kNeedsUnits<T> || kKeyTiles == 4;

  /// For the same reason, a number for each token is not always loaded ahead.
  using Columns = std::conditional_t<kHopper && !kOutputFirst, ColumnFactors, const Vector&>;

  const ForwardSweep& sweep;
  const Work& work;
  Memory& memory;
  int tile;                  ///< Which of the block's value tiles.
  Accumulator S[kKeyTiles];  ///< Transposed, like every tile here.

  CW_DEVICE StatePart part() const { return {sweep, work, Memory::kValueTiles, tile}; }

  /// Takes the state through one chunk. If there are checkpoints, it gives the state to `keeper`.
  /// It calls meanwhile() just before it waits for the solver, and solved() once it has read T.
  CW_DEVICE void step(int chunk, int item, const auto& keeper, const auto& meanwhile,
                      const auto& solved) {
    auto& in = memory.stages[memory.input_pipeline.slot(item)];
    const Gates& gates = memory.gates_of(item);
    const int slot = memory.inverse_pipeline.slot(item);
    const auto& factors = memory.factors[slot];
    Accumulator KS;
    Accumulator U;
    Accumulator O;

    memory.input_pipeline.wait_full(item);
    read_state(chunk, item, KS, O, in, keeper);
    const Accumulator R = widen(load(transposed(in.V[tile]))) - KS * gates.y;  // (D5)
    const RowsInUnits<T> beta_R(R * gates.beta);

    meanwhile();
    memory.inverse_pipeline.wait_full(item);
    const Columns scale_y(gates.scale_y);
    const float y_last = gates.y_last();
    multiply(U, beta_R.rounded, transposed(factors.inverse[0]));  // (D5)
    multiply_add(U, beta_R.rounded, transposed(factors.inverse[1]));
    if constexpr (Memory::kOutputs) O = O * scale_y;
    const Columns f(gates.f);
    if (sweep.gated()) unrolled<kKeyTiles>([&](int p) { S[p] = y_last * S[p]; });
    wait_for(U);
    U = beta_R.units * U;
    memory.inverse_pipeline.release(item);
    solved();

    if constexpr (Memory::kOutputs) {
      const auto rounded_U = addend<T>(U);
      memory.score_pipeline.wait_full(item);
      add_scored(O, rounded_U.rounded, factors.P, memory.units.P[slot], rounded_U.units);  // (D6)
    }
    if (sweep.gated()) U = U * f;
    if constexpr (Memory::kOutputs && kOutputFirst) write_output(in.V[tile], O);
    start_update(U, in.K);  // (D7)
    if constexpr (Memory::kOutputs && !kOutputFirst) write_output(in.V[tile], O);
    if constexpr (Memory::kOutputs) memory.score_pipeline.release(item);
    wait_for(S);
    memory.input_pipeline.release(item);  // The producer may now store O and overwrite K.
  }

  CW_DEVICE void start() { part().load(S, sweep.first_stored(work)); }

  /// In a sweep without outputs, which writes none of the caller's states.
  CW_DEVICE void finish() const {
    part().store(S, sweep.last_state(work));
    if (!part().finds_phi()) return;
    store_state(sweep.mirrored.at(work.segment.slot, work.head).transposed(), S,
                part().template window<kKeyTiles>());
  }

  /// S += f_U K. It takes two terms of f_U, or the corrections of a token that repeats would
  /// cancel, and S would never settle.
  CW_DEVICE void start_update(const Accumulator& f_U, const SharedTile<T> (&K)[kKeyTiles]) {
    const auto first = addend<T>(f_U);
    const Operand<T> terms[] = {first.rounded, first.rest_of(f_U)};
    add_in_units<T>(S, first.units, [&] {
      multiply_add(S, terms[0], K);
      if constexpr (kKeyTiles == 4) wait_for(S);  // Or ptxas 13.5 serializes every product.
      multiply_add(S, terms[1], K);
    });
  }

  /// K S and Q S. The state goes to the tensor cores in 16 bits, at most two tiles at a time.
  CW_DEVICE void read_state(int chunk, int item, Accumulator& KS, Accumulator& QS, const auto& in,
                            const auto& keeper) const {
    constexpr int kAtOnce = kKeyTiles == 1 ? 1 : 2;
    const bool keep = sweep.checkpoints.data != nullptr;
    const float unit = memory.units.S[item % 2].choose(S, tile);
    if (keep) sweep.checkpoints.template keep_unit<T>(work, chunk, unit);
#pragma unroll
    for (int first = 0; first < kKeyTiles; first += kAtOnce) {
      Operand<T> rounded[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) rounded[i] = narrow<T>(per(unit) * S[first + i]);
#pragma unroll
      for (int p = first; p < first + kAtOnce; ++p) {
        multiply(KS, rounded[p - first], transposed(in.K[p]), /*add=*/p > 0);
        if constexpr (Memory::kOutputs)
          multiply(QS, rounded[p - first], transposed(in.Q[p]), /*add=*/p > 0);
      }
      if (keep) unrolled<kAtOnce>([&](int i) { keeper.take(first + i, rounded[i]); });
      if constexpr (Memory::kOutputs) {
        wait_for(KS, QS);
      } else {
        wait_for(KS);
      }
    }
    KS = unit * KS;
    if constexpr (Memory::kOutputs) QS = unit * QS;
  }

  CW_DEVICE static void write_output(SharedTile<T>& place, Accumulator& O) {
    wait_for<kOutputFirst ? 0 : 2 * kKeyTiles>(O);  // Any products that update the state run on.
    store(transposed(place), narrow<T>(O));
    fence_async();
  }
};

/// Where a chunk's O goes.
struct Destination {
  ChunkRows rows;
  int head, first_tile;
};

/// The producer's loads and stores of tiles.
template <class Memory>
struct ForwardProducer {
  const ForwardSweep& sweep;
  const Work& work;
  Memory& memory;

  CW_DEVICE Destination destination(int chunk) const {
    return {rows_of(work.segment, chunk), work.head, work.slice * Memory::kValueTiles};
  }

  CW_DEVICE void load_stage(int chunk, int item) const {
    auto& pipeline = memory.input_pipeline;
    auto& in = memory.stages[pipeline.slot(item)];
    const auto [rows, head, first_tile] = destination(chunk);
    auto&& keys = pipeline.key_barrier(item, sweep.normalize);
    sweep.k.load(in.K, rows, work.key_head, 0, keys);
    if constexpr (Memory::kOutputs) sweep.q.load(in.Q, rows, work.key_head, 0, keys);
    wait_for_stores();  // The last O in this stage has been stored, so V may overwrite it.
    sweep.v.load(in.V, rows, head, first_tile, pipeline.full_barrier(item));
    pipeline.loads_started(item, sweep.normalize);
  }

  CW_DEVICE void drain_stage(int item, const Destination& to) const {
    if constexpr (Memory::kOutputs) {
      sweep.o.store(memory.stages[memory.input_pipeline.slot(item)].V, to.rows, to.head,
                    to.first_tile);
    }
  }
};

}  // namespace chunkwise::kernels::delta_rule::CW_RUNG
