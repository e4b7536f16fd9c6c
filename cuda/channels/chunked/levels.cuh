// A chunk's scores by binary levels. (C4)
//
// At level s the chunk is cut into stretches of s tokens. The readers of each odd stretch, and the
// writers of the even one before it, have been decayed to the boundary between the two. So their
// scores are an ordinary product. One more multiplication takes each to its next boundary.
//
// A warp holds its run as the tensor cores want it, with tokens as rows. So levels 1 to 8 need no
// shared memory: only the decays move, by shuffles. Then each run's writers go to the later warps,
// whose readers decay back over one run after another. What is left at the end are the operands
// that the state needs.
//
// bfloat16 would round a faint decay over a few tokens away, in every channel alike. If keys repeat
// with beta near 2, that lets the state grow. So there levels 1 to 8 take TF32, which has 11 bits
// and needs no conversion.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/channels/chunked/operands.cuh"
#include "cuda/tile/blocks.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {

/// What the warps exchange about their runs.
template <class F, class T>
struct RunExchange {
  SharedTile<T> (&writers)[F::kWriters];  ///< Each decayed to the end of its run.
  RunTotals& totals;
  Vector (&decays)[kRuns];  ///< Over each run.
};

/// Sums a chunk's scores over its tiles of keys.
template <class F, class T>
class Levels {
 public:
  CW_DEVICE Levels(const Inputs& inputs, const RunExchange<F, T>& exchange)
      : inputs_(inputs), exchange_(exchange) {}

  /// Adds one tile, and replaces its vectors by the state's operands. The decays overwrite `gates`.
  /// The warpgroup must synchronize between two calls.
  CW_DEVICE void add(KeyTiles<F, T>& tiles, OperandUnits<F, T>& units, GateTile<T>& gates,
                     const RunDecays& run) {
    if constexpr (kNeedsUnits<T>) {
      take_units_out(tiles, units);
      scale_sums([&](int vector) { return per(units[vector]); });
    }
    sync_warp();  // Every lane has read its gates.
    unrolled<kRun>(
        [&](int t) { gates.pair(token_of(t), 2 * lane(), swizzle_of(t)) = run.decays[t]; });
    exchange_.totals.of_run[warp_in_group()].pairs[lane()] = run.total;
    exchange_.decays[warp_in_group()].pairs[lane()] = exp2_of(run.total);
    sync_warp();
#pragma unroll 1
    for (int first = 0; first < kTile / 16; first += kBlocks) add_slab(tiles, gates, first);
    if constexpr (kNeedsUnits<T>) scale_sums([&](int vector) { return units[vector]; });
  }

  /// This warp's rows of the scores of reader r and writer w. Above the diagonal they have no
  /// meaning. On it, if a is a multiple of k, they have k'k.
  CW_DEVICE Accumulator scores(int r, int w) const {
    return make_tile([&](int i) {
      const int run = i / 8;
      const int e = i % 8;
      const float own = e / 2 == kLowerLeft ? across_halves_[w][2 * r + e % 2]
                                            : in_halves_[w][e / 4][2 * r + e % 2];
      return run < kRuns - 1 && run < warp_in_group() ? between_runs_[run % 3][r][w].x[e] : own;
    });
  }

  /// q'q in this thread's two rows, if the call normalizes.
  CW_DEVICE Pair query_squares() const { return from_diagonal(query_squares_); }

 private:
  /// A slab is as many blocks of 16 channels as there are registers for.
  static constexpr int kBlocks = F::kWriters == 2 ? 1 : 2;
  static constexpr int kPairs = 4 * kBlocks;

  /// Pair 4 b + m is matrix m of block b. So odd pairs are in the second half of the run.
  struct Slab {
    Pair pairs[kPairs];
  };

  struct Words {
    std::uint32_t pairs[kPairs];
  };

  static constexpr int kVectors = F::kVectors;
  using Vectors = Slab[kVectors];
  using Operands = Words[kVectors];

  /// With this one, neither a run nor a slab of decays meets bank conflicts.
  CW_DEVICE static int swizzle_of(int row) { return row % 4 * 2; }

  CW_DEVICE static int channel_of(int first, int n) {
    return 16 * first + 8 * (n / 2) + 2 * (lane() % 4);
  }

  /// The tile in which a vector arrives.
  CW_DEVICE static int source_of(int vector) {
    return F::kIsDelta && vector == kA ? F::writer(0) : vector;
  }

  CW_DEVICE static void take_units_out(KeyTiles<F, T>& tiles, OperandUnits<F, T>& units) {
    unrolled<kVectors>([&](int i) {
      const auto number = [&](int t) { return unpack<T>(own_word(tiles[source_of(i)], t)); };
      units.choose(i, number);
      if (source_of(i) != i) return;
      const float factor = per(units[i]);
      store_run(tiles[i], make_run([&](int t) { return packed<T>(factor * number(t)); }));
    });
  }

  /// Multiplies each sum by factor(vector) for both of its vectors.
  CW_DEVICE void scale_sums(const auto& factor) {
    query_squares_ = (factor(kQ) * factor(kQ)) * query_squares_;
    unrolled<F::kReaders * F::kWriters>([&](int i) {
      const int r = i / F::kWriters;
      const int w = i % F::kWriters;
      const float both = factor(r) * factor(F::writer(w));
      unrolled<2>([&](int e) {
        across_halves_[w][2 * r + e] *= both;
        unrolled<2>([&](int half) { in_halves_[w][half][2 * r + e] *= both; });
      });
      unrolled<8 * (kRuns - 1)>([&](int n) { between_runs_[n / 8][r][w].x[n % 8] *= both; });
    });
  }

  CW_DEVICE static Words load(const SharedTile<T>& tile, int first) {
    Words words;
    unrolled<kBlocks>(
        [&](int b) { load_block<false>(&words.pairs[4 * b], tile, warp_in_group(), first + b); });
    return words;
  }

  /// float16 has TF32's bits already, and half as many instructions.
  static constexpr bool kTakesTf32 = std::is_same_v<T, bf16>;

  /// Calls f() with the vectors as the products of levels 1 to 8 take them.
  CW_DEVICE static void as_operands(const Vectors& x, const auto& f) {
    if constexpr (kTakesTf32) {
      f(x);
    } else {
      Operands operands;
      unrolled<kVectors>([&](int i) { operands[i] = rounded(x[i]); });
      f(operands);
    }
  }

  CW_DEVICE static Words rounded(const Slab& slab) {
    Words words;
    unrolled<kPairs>([&](int n) { words.pairs[n] = packed<T>(slab.pairs[n]); });
    return words;
  }

  CW_DEVICE static void store(SharedTile<T>& tile, int first, const Slab& slab) {
    const Words words = rounded(slab);
    unrolled<kBlocks>(
        [&](int b) { store_block<false>(tile, warp_in_group(), first + b, &words.pairs[4 * b]); });
  }

  CW_DEVICE void add_slab(KeyTiles<F, T>& tiles, GateTile<T>& gates, int first) {
    Slab decays;  // Over the stretch that each token is in.
    unrolled<kPairs>([&](int n) {
      decays.pairs[n] = gates.pair(row_of(2 * n), channel_of(first, n), swizzle_of(lane() / 4));
    });
    Vectors x;
    start(x, tiles, decays, first);
    unrolled<3>([&](int level) { add_in_halves(x, decays, 1 << level); });
    add_across_halves(x, decays);
    add_between_runs(x, first);
    unrolled<kVectors>([&](int i) { store(tiles[i], first, x[i]); });
  }

  /// Loads the vectors, and adds the diagonal: a query reads what its own token writes.
  CW_DEVICE void start(Vectors& x, KeyTiles<F, T>& tiles, const Slab& decays, int first) {
    Operands raw;
    unrolled<kVectors>([&](int i) {
      raw[i] = load(tiles[source_of(i)], first);
      unrolled<kPairs>([&](int n) {
        const std::uint32_t word = raw[i].pairs[n];
        x[i].pairs[n] = kTakesTf32 ? unpack_for_tf32(word) : unpack<T>(word);
      });
    });
    add_where_rows_differ_by(0, raw);
    if constexpr (F::kIsDelta) {
      if (inputs_.normalize) add_query_squares(raw[kQ]);
      if (inputs_.rule == Rule::gdn2) {
        const Words gate = load(tiles.readers[kA], first);
        unrolled<kPairs>(
            [&](int n) { x[kA].pairs[n] = x[kA].pairs[n] * unpack<T>(gate.pairs[n]); });
      }
    }
    unrolled<F::kReaders * kPairs>([&](int i) {
      Pair& pair = x[i / kPairs].pairs[i % kPairs];
      if (F::sees_own_decay(i / kPairs)) pair = pair * decays.pairs[i % kPairs];
    });
  }

  /// Adds the scores of the readers in one half of the run against writer w in another. Eight
  /// queries on top of eight a's, against eight writers, fill one instruction.
  CW_DEVICE static void add_halves(float (&sum)[4], const Operands& x, int readers_half, int w,
                                   int writers_half) {
    unrolled<kBlocks>([&](int b) {
      const auto word = [&](int i, int half, int columns) {
        return x[i].pairs[4 * b + 2 * columns + half];
      };
      const auto a = [&](int columns) { return F::kSolves ? word(kA, readers_half, columns) : 0; };
      const std::uint32_t left[] = {word(kQ, readers_half, 0), a(0), word(kQ, readers_half, 1),
                                    a(1)};
      const std::uint32_t right[] = {word(F::writer(w), writers_half, 0),
                                     word(F::writer(w), writers_half, 1)};
      warp_multiply_add<T>(sum, left, right);
    });
  }

  CW_DEVICE static void add_halves(float (&sum)[4], const Vectors& x, int readers_half, int w,
                                   int writers_half) {
    unrolled<kPairs / 2>([&](int c) {
      const Pair a = F::kSolves ? x[kA].pairs[2 * c + readers_half] : Pair{};
      warp_multiply_add_tf32(sum, x[kQ].pairs[2 * c + readers_half], a,
                             x[F::writer(w)].pairs[2 * c + writers_half]);
    });
  }

  /// A score belongs to the level of the highest bit in which its row and its column differ.
  CW_DEVICE void add_where_rows_differ_by(int s, const auto& x) {
    unrolled<2 * F::kWriters>([&](int i) {
      float level[4] = {};
      add_halves(level, x, i % 2, i / 2, i % 2);
      unrolled<2 * F::kReaders>([&](int e) {
        const int difference = (lane() / 4) ^ column_of(e % 2);
        if (s == 0 ? difference == 0 : difference / s == 1) in_halves_[i / 2][i % 2][e] += level[e];
      });
    });
  }

  CW_DEVICE void add_query_squares(const Words& q) {
    unrolled<2>([&](int half) {
      float dots[4] = {};
      unrolled<kBlocks>([&](int b) {
        const std::uint32_t right[] = {q.pairs[4 * b + half], q.pairs[4 * b + 2 + half]};
        warp_multiply_add<T>(dots, &q.pairs[4 * b], right);
      });
      const float own = lane() / 4 % 2 == 0 ? dots[2 * half] : dots[2 * half + 1];
      (half == 0 ? query_squares_.first : query_squares_.second) += own;
    });
  }

  /// Level 1, 2 or 4. The other stretch of a token's pair is in the lanes 4 s away.
  CW_DEVICE void add_in_halves(Vectors& x, Slab& decays, int s) {
    as_operands(x, [&](const auto& operands) { add_where_rows_differ_by(s, operands); });
    const bool reads = (lane() & 4 * s) != 0;
    unrolled<kPairs>([&](int n) {
      Pair& own = decays.pairs[n];
      const Pair other{shuffle_xor(own.first, 4 * s), shuffle_xor(own.second, 4 * s)};
      unrolled<kVectors>(
          [&](int i) { multiply_if(reads == (i < F::kReaders), x[i].pairs[n], other); });
      own = own * other;
    });
  }

  /// Level 8.
  CW_DEVICE void add_across_halves(Vectors& x, const Slab& decays) {
    as_operands(x, [&](const auto& operands) {
      unrolled<F::kWriters>([&](int w) { add_halves(across_halves_[w], operands, 1, w, 0); });
    });
    unrolled<kVectors * kPairs>([&](int j) {
      const int i = j / kPairs;
      const int n = j % kPairs;
      if ((n % 2 == 1) == (i < F::kReaders)) x[i].pairs[n] = x[i].pairs[n] * decays.pairs[n ^ 1];
    });
  }

  CW_DEVICE void add_between_runs(Vectors& x, int first) {
    const int own = warp_role();
    unrolled<F::kWriters>([&](int w) { store(exchange_.writers[w], first, x[F::writer(w)]); });
    sync_group();  // Every run's writers and decays are there.
    unrolled<kRuns - 1>([&](int n) {
      const int earlier = kRuns - 2 - n;
      if (earlier < own) {
        add_earlier_run(x, earlier, first);
        decay_over<0, F::kReaders>(x, earlier, first);
      } else {
        decay_over<F::kReaders, F::kWriters>(x, earlier + 1, first);
      }
    });
  }

  CW_DEVICE void add_earlier_run(const Vectors& x, int run, int first) {
    Words readers[F::kReaders];
    unrolled<F::kReaders>([&](int r) { readers[r] = rounded(x[r]); });
    unrolled<kBlocks * F::kWriters>([&](int i) {
      const int b = i / F::kWriters;
      const int w = i % F::kWriters;
      std::uint32_t right[4];
      load_block</*kTransposed=*/true, /*kAsRight=*/true>(right, exchange_.writers[w], first + b,
                                                          run);
      unrolled<2 * F::kReaders>([&](int j) {
        warp_multiply_add<T>(&between_runs_[run][j / 2][w].x[4 * (j % 2)],
                             &readers[j / 2].pairs[4 * b], &right[2 * (j % 2)]);
      });
    });
  }

  /// Multiplies kCount vectors, from kFirst on, by the decay over a run.
  template <int kFirst, int kCount>
  CW_DEVICE void decay_over(Vectors& x, int run, int first) const {
    unrolled<kPairs>([&](int n) {
      const Pair decay = exchange_.decays[run].pairs[channel_of(first, n) / 2];
      unrolled<kCount>([&](int i) { x[kFirst + i].pairs[n] = x[kFirst + i].pairs[n] * decay; });
    });
  }

  const Inputs& inputs_;
  RunExchange<F, T> exchange_;
  float in_halves_[F::kWriters][2][4] = {};
  float across_halves_[F::kWriters][4] = {};
  BlockSum between_runs_[kRuns - 1][F::kReaders][F::kWriters];
  Pair query_squares_{};
};

}  // namespace chunkwise::kernels::channels::CW_RUNG
