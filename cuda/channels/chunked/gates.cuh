// One tile of a chunk's gates: from global memory to the decays exp(g).
#pragma once

#include "cuda/channels/chunked/runs.cuh"
#include "cuda/io/activations.cuh"
#include "cuda/io/copies.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {

/// Room for 64 channels in float32. 16-bit gates take only the first half.
template <class T>
struct GateTile {
  SharedTile<T> halves[2];

  /// A pair of float32 channels. The pieces of the token's row are permuted by `swizzle`.
  CW_DEVICE Pair& pair(int token, int channel, int swizzle) {
    Piece& four = halves[channel / 32].rows[token][(channel % 32 / 4) ^ swizzle];
    return reinterpret_cast<Pair*>(&four)[channel / 2 % 2];
  }

  /// This lane's two channels of token t of its run, as TMA lays them out.
  CW_DEVICE Pair get(bool is_float32, int t) {
    return is_float32 ? pair(token_of(t), 2 * lane(), t & 7) : unpack<T>(own_word(halves[0], t));
  }

  CW_DEVICE void set(bool is_float32, int t, Pair gates) {
    if (is_float32) {
      pair(token_of(t), 2 * lane(), t & 7) = gates;
    } else {
      own_word(halves[0], t) = packed<T>(gates);
    }
  }

  /// Several tokens from `first` on, under one branch.
  template <int kCount>
  CW_DEVICE void get(bool is_float32, int first, Pair (&gates)[kCount]) {
    if (is_float32)
      return unrolled<kCount>([&](int i) { gates[i] = get(/*is_float32=*/true, first + i); });
    unrolled<kCount>([&](int i) { gates[i] = get(/*is_float32=*/false, first + i); });
  }

  template <int kCount>
  CW_DEVICE void set(bool is_float32, int first, const Pair (&gates)[kCount]) {
    if (is_float32)
      return unrolled<kCount>([&](int i) { set(/*is_float32=*/true, first + i, gates[i]); });
    unrolled<kCount>([&](int i) { set(/*is_float32=*/false, first + i, gates[i]); });
  }

  CW_DEVICE Run load(bool is_float32) {
    Run run;
    get(is_float32, 0, run.at);
    return run;
  }

  CW_DEVICE void store(bool is_float32, const Run& run) { set(is_float32, 0, run.at); }
};

/// A TileLoader for g or dg. It moves float32 as twice as many 16-bit numbers.
class GateLoader {
 public:
  GateLoader() = default;

  /// The tensor must fit().
  explicit GateLoader(const Tokens& gates)
      : loader_(in_halves(gates)), is_float32_(gates.dtype == DType::float32) {}

  static bool fits(const Tokens& gates) { return TileLoader::fits(in_halves(gates)); }

  constexpr bool is_float32() const { return is_float32_; }

  template <class T>
  CW_DEVICE void load(GateTile<T>& gates, const ChunkRows& rows, int head, int tile,
                      auto&& full) const {
    for_each_half(gates, tile,
                  [&](auto& half, int at) { loader_.load(half, rows, head, at, full); });
  }

  template <class T>
  CW_DEVICE void store(GateTile<T>& gates, const ChunkRows& rows, int head, int tile) const {
    for_each_half(gates, tile, [&](auto& half, int at) { loader_.store(half, rows, head, at); });
  }

  CW_DEVICE void prefetch(const ChunkRows& rows, int head, int tile) const {
    is_float32_ ? loader_.prefetch<2>(rows, head, 2 * tile) : loader_.prefetch<1>(rows, head, tile);
  }

 private:
  static Tokens in_halves(Tokens gates) {
    if (gates.dtype != DType::float32) return gates;
    gates.dtype = DType::bfloat16;
    for (auto* count :
         {&gates.width, &gates.batch_stride, &gates.token_stride, &gates.head_stride}) {
      *count *= 2;
    }
    return gates;
  }

  template <class T, class Function>
  CW_DEVICE void for_each_half(GateTile<T>& gates, int tile, const Function& f) const {
    f(alone(gates.halves[0]), is_float32_ ? 2 * tile : tile);
    if (is_float32_) f(alone(gates.halves[1]), 2 * tile + 1);
  }

  TileLoader loader_;
  bool is_float32_ = false;
};

/// The activation of this thread's two channels. Its parameters are in flight until it is used.
class ChannelActivation {
 public:
  CW_DEVICE ChannelActivation(const GateActivation& activation, bool may_be_on, int head, int tile)
      : activation_(activation), is_on_(may_be_on && activation.is_on()) {
    if (!is_on_) return;
    unrolled<2>([&](int i) {
      const int channel = kTile * tile + 2 * lane() + i;
      parameters_[i] = activation.fetch(head, smaller(channel, activation.channels - 1));
    });
  }

  CW_DEVICE bool is_on() const { return is_on_; }

  /// Replaces each raw gate of this thread's run by f(activation, t, z, rate), which may be stored
  /// in another type. The loop is not unrolled in full, since the kernels barely fit the
  /// instruction cache. Each kind of activation has a loop of its own, in which the compiler knows
  /// that kind.
  template <int kAtOnce, class T, class Function>
  CW_DEVICE void replace(GateTile<T>& gates, bool from_float32, bool to_float32,
                         const Function& f) const {
    using enum GateActivation::Kind;
    const float rate = activation_.rate(parameters_[0]);
    const Pair bias{activation_.bias(parameters_[0]), activation_.bias(parameters_[1])};
    const auto with = [&](const GateActivation& known) {
#pragma unroll 1
      for (int first = 0; first < kRun; first += kAtOnce) {
        Pair x[kAtOnce];
        gates.get(from_float32, first, x);
        sync_warp();  // Every lane has read these rows.
        unrolled<kAtOnce>([&](int i) { x[i] = f(known, first + i, x[i] + bias, rate); });
        gates.set(to_float32, first, x);
      }
    };
    activation_.kind == bounded ? with({bounded, activation_.lower_bound}) : with({softplus});
  }

 private:
  const GateActivation& activation_;
  bool is_on_;
  GateActivation::Parameters parameters_[2] = {};
};

CW_DEVICE Pair exp2_of(Pair powers) { return {fast_exp2(powers.first), fast_exp2(powers.second)}; }

/// For each run of a chunk, the sum of its gates, as logarithms to base 2.
struct RunTotals {
  Vector of_run[kRuns];

  /// The decay over the runs for which is_counted(run) holds, in this lane's two channels. It is
  /// the exponential of a sum, because a product of many exponentials would drift.
  template <class Test>
  CW_DEVICE Pair decay_over(const Test& is_counted) const {
    Pair sum{};
    unrolled<kRuns>([&](int run) {
      const Pair total = of_run[run].pairs[lane()];
      if (is_counted(run)) sum = sum + total;
    });
    return exp2_of(sum);
  }

  CW_DEVICE Pair decay_over_chunk() const {
    return decay_over([](int /*run*/) { return true; });
  }
};

/// This thread's run of exp(g).
struct RunDecays {
  Run decays;
  Pair total{};  ///< The sum of g, to base 2.

  /// For a chunk of so many tokens. An activation overwrites the raw gates. (C17)
  template <class T>
  CW_DEVICE RunDecays(GateTile<T>& gates, bool is_float32, const ChannelActivation& activation,
                      int tokens) {
    if (activation.is_on()) {
      activation.replace</*kAtOnce=*/4>(
          gates, is_float32, /*to_float32=*/true,
          [&](const GateActivation& known, int t, Pair z, float rate) {
            const float exists = token_of(t) < tokens ? 1.0f : 0.0f;
            return exists * Pair{known.gate(z.first, rate), known.gate(z.second, rate)};
          });
    }
    const Run g = gates.load(is_float32 || activation.is_on());
    unrolled<kRun>([&](int t) {
      decays[t] = exp2_of(kLog2E * g[t]);
      total = total + g[t];
    });
    total = kLog2E * total;
  }
};

}  // namespace chunkwise::kernels::channels::CW_RUNG
