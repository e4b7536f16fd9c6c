// From a chunk's vectors to the operands of its products. A reader is multiplied by the decays up
// to it, and a writer by those after it. Every factor is a product of decays, so none exceeds 1.
#pragma once

#include "cuda/channels/chunked/arguments.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {

/// One tile of keys of each reader and writer. The inputs arrive in the same form. Then a family
/// whose a is a multiple of k has in its place GDN-2's erase gate, or nothing.
template <class F, class T>
struct KeyTiles {
  SharedTile<T> readers[F::kReaders];
  SharedTile<T> writers[F::kWriters];

  CW_DEVICE SharedTile<T>& operator[](int vector) {
    return vector < F::kReaders ? readers[vector] : writers[vector - F::kReaders];
  }

  /// Calls f(tile, tensor, whether that has key heads) for each tile that `tensors` fill.
  template <class Function>
  CW_DEVICE void for_each(const KeyTensors& tensors, Rule rule, const Function& f) {
    f(alone(readers[kQ]), tensors.q, true);
    f(alone(writers[F::kWriters - 1]), tensors.k, true);
    if constexpr (F::kReadsBeforeDecay) {
      f(alone(readers[kA]), tensors.a, false);
      f(alone(writers[0]), tensors.b, false);
    } else if constexpr (F::kIsDelta) {
      if (rule == Rule::gdn2) f(alone(readers[kA]), tensors.b, false);
    }
  }

  CW_DEVICE void load(GateTile<T>& gates, const Inputs& inputs, const ChunkAt& chunk, int tile,
                      auto&& full) {
    inputs.keys.g.load(gates, chunk.rows, chunk.head, tile, full);
    for_each(inputs.keys, inputs.rule, [&](auto& tiles, const TileLoader& tensor, bool is_shared) {
      tensor.load(tiles, chunk.rows, is_shared ? chunk.key_head : chunk.head, tile, full);
    });
  }

  /// Brings the same into the L2 cache.
  CW_DEVICE void prefetch(const Inputs& inputs, const ChunkAt& chunk, int tile) {
    inputs.keys.g.prefetch(chunk.rows, chunk.head, tile);
    for_each(inputs.keys, inputs.rule,
             [&](auto& /*tiles*/, const TileLoader& tensor, bool is_shared) {
               tensor.prefetch<1>(chunk.rows, is_shared ? chunk.key_head : chunk.head, tile);
             });
  }
};

/// In float16, the unit of each of those operands. A decay would soon take a small vector below the
/// range, so each tile starts near the top of it.
template <class F, class T>
class OperandUnits {
 public:
  /// The whole warpgroup calls it, with number(t) for each token of its run.
  CW_DEVICE void choose(int vector, const auto& number) {
    if constexpr (kNeedsUnits<T>) {
      constexpr float kRoomForEraseGate = 4;
      units_[vector].choose(make_tile([&](int i) {
        return kRoomForEraseGate * (i % 2 == 0 ? number(i / 2).first : number(i / 2).second);
      }));
    }
  }

  CW_DEVICE float operator[](int vector) const { return units_[vector].get(); }

 private:
  SharedUnit<T> units_[F::kVectors];
};

template <class F, class T>
struct OperandScales {
  Vector decay;  ///< Over the whole chunk.
  OperandUnits<F, T> units;
};

/// This thread's run of the vectors that have arrived in KeyTiles.
template <class F, class T>
struct RunVectors {
  PackedRun q;
  PackedRun a_or_gate;
  PackedRun writers[F::kWriters];
  bool has_erase_gate;

  CW_DEVICE RunVectors(const KeyTiles<F, T>& tiles, Rule rule)
      : q(load_run(tiles.readers[kQ])), has_erase_gate(F::kIsDelta && rule == Rule::gdn2) {
    if constexpr (F::kReadsBeforeDecay) {
      a_or_gate = load_run(tiles.readers[kA]);
    } else if constexpr (F::kIsDelta) {
      a_or_gate = make_run(
          [&](int t) { return has_erase_gate ? own_word(tiles.readers[kA], t) : pack<T>(1, 1); });
    }
    unrolled<F::kWriters>([&](int w) { writers[w] = load_run(tiles.writers[w]); });
  }

  /// Reader r of token t, before its TokenScales, with number(word) for unpacking.
  template <class Function>
  CW_DEVICE auto reader(int r, int t, const Function& number) const {
    if (r == kQ) return number(q[t]);
    return F::kIsDelta ? number(a_or_gate[t]) * number(writers[0][t]) : number(a_or_gate[t]);
  }

  /// Writes the operands, and chooses their units. `before` is a decay up to the run's start, and
  /// `after` one from its end on. Reader r of token t is also multiplied by scale(r, t).
  CW_DEVICE void store_operands(KeyTiles<F, T>& tiles, OperandUnits<F, T>& units, const Run& decays,
                                Pair before, Pair after, const auto& scale) const {
    const auto numbers = [](std::uint32_t word) { return unpack<T>(word); };
    const auto vector = [&](int i, int t) {
      return i < F::kReaders ? scale(i, t) * reader(i, t, numbers)
                             : numbers(writers[i - F::kReaders][t]);
    };
    float per_unit[F::kVectors];
    unrolled<F::kVectors>([&](int i) {
      units.choose(i, [&](int t) { return vector(i, t); });
      per_unit[i] = per(units[i]);
    });
    const auto store = [&](int i, int t, Pair decay) {
      own_word(tiles[i], t) = packed<T>(decay * (per_unit[i] * vector(i, t)));
    };
    unrolled<kRun>([&](int t) {
      const Pair with_own = before * decays[t];
      unrolled<F::kReaders>([&](int r) { store(r, t, F::sees_own_decay(r) ? with_own : before); });
      before = with_own;
    });
    unrolled<kRun>([&](int n) {
      const int t = kRun - 1 - n;
      unrolled<F::kWriters>([&](int w) { store(F::writer(w), t, after); });
      after = after * decays[t];
    });
  }
};

}  // namespace chunkwise::kernels::channels::CW_RUNG
