// The arguments of the chunked kernels, and what they pass to one another.
#pragma once

#include <cstddef>

#include "cuda/channels/chunked/family.cuh"
#include "cuda/channels/chunked/gates.cuh"
#include "cuda/channels/chunked/triangle.cuh"
#include "cuda/io/copies.cuh"
#include "cuda/tile/divisor.cuh"
#include "cuda/tile/range.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {

/// The tensors with a column for each key channel, or their gradients.
struct KeyTensors {
  TileLoader q, k, a, b;
  GateLoader g;
};

/// What all of them read.
struct Inputs {
  KeyTensors keys;
  TileLoader w;
  Tokens beta;
  Rule rule;
  int K, V;
  float scale;
  bool normalize;
  GateActivation gate_activation;
  BetaActivation beta_activation;

  constexpr int key_tiles() const { return (K + kTile - 1) / kTile; }
  constexpr int value_tiles() const { return (V + kTile - 1) / kTile; }
};

/// A chunk of one head.
struct ChunkAt {
  ChunkRows rows;
  int head, key_head;
  std::int64_t number;  ///< As Sequences numbers the chunks.
};

/// For a kernel that has blocks for every chunk of every head.
class EveryChunk {
 public:
  explicit EveryChunk(const CommonCall& call)
      : sequences_(call.sequences),
        size_(call.sequences.chunk_numbers() * call.shape.HV),
        heads_(call.shape.HV),
        heads_per_key_(call.group()),
        dense_chunks_(divide_up(call.shape.T, kTile)) {}

  constexpr std::int64_t size() const { return size_; }

  /// Heads are neighbours. A number that no chunk has gets no rows.
  CW_DEVICE ChunkAt operator[](int index) const {
    const auto [number, head] = heads_.divide(index);
    const Segment sequence =
        Segment::whole(sequences_, sequences_.offsets ? sequences_.sequence_of_chunk(number)
                                                      : dense_chunks_.divide(number).quotient);
    const std::int64_t place = number - sequence.first_chunk;
    const bool exists = place >= 0 && place < sequence.chunks();
    return {exists ? rows_of(sequence, static_cast<int>(place)) : ChunkRows{}, head,
            heads_per_key_.divide(head).quotient, number};
  }

 private:
  Sequences sequences_;
  std::int64_t size_;
  Divisor heads_, heads_per_key_, dense_chunks_;
};

/// What each token's vectors are multiplied by. So the kernels never round a normalized q or k:
/// with r the inverse norm of k, they write U r along the raw k, and
///
///     a = -beta r^2 k,      x = beta r v.
struct TokenScales {
  Vector query;         ///< The call's scale, times the inverse norm of q.
  Vector reader;        ///< -beta r^2.
  Vector value;         ///< beta r.
  Vector inverse_norm;  ///< r.
};

/// The parts of a chunk that do not depend on the state, in tiles. The forward sweep finds them,
/// and the reverse sweep reads them again.
template <class F>
struct FactorTiles {
  static constexpr int kQB = 0;                 ///< scale <Q, B>, if F solves.
  static constexpr int kQK = F::kWriters - 1;   ///< scale <Q, K>, if F writes values.
  static constexpr int kInverse = F::kWriters;  ///< T, as a sum of two terms.
  static constexpr int kAK = kInverse + 2;      ///< <A, K>, if F has both.
  static constexpr int kCount = F::kWriters + (F::kSolves ? 2 : 0) + int{F::kReadsBeforeDecay};
};

/// All else about a chunk that does not depend on the state.
struct alignas(16) FactorScales {
  TokenScales tokens;
  float units[8];  ///< Of each of the FactorTiles, in float16.
};

/// For each head and chunk, and each block that has rows of its own.
struct KeptFactors {
  Table<Image> tiles{};  ///< Null if the PreparedChunks have them.
  Table<FactorScales> scales{};
};

/// What goes with the state's operands, for one tile of keys. operands.cuh has its fields.
using OperandScaleBytes =
    Piece[(sizeof(Vector) + Delta::kVectors * sizeof(WarpMaxAbs)) / sizeof(Piece)];

/// For each head and chunk: the state's operands of each tile of keys, and the FactorTiles. Null if
/// each sweep makes its own.
struct PreparedChunks {
  static constexpr int kFactors = FactorTiles<Delta>::kCount;

  Table<Image[Delta::kVectors]> operands{};
  Table<OperandScaleBytes> scales{};
  Table<Triangle> factors{};

  static PreparedChunks take(Arena& arena, std::int64_t heads, std::int64_t chunks, int key_tiles) {
    return {arena.take_table<Image[Delta::kVectors]>(heads, chunks, key_tiles),
            arena.take_table<OperandScaleBytes>(heads, chunks, key_tiles),
            arena.take_table<Triangle>(heads, chunks, kFactors)};
  }

  /// A warpgroup's first warp makes its other copies. Each later one calls f(factor, its Triangle).
  CW_DEVICE void with_own_factor(const ChunkAt& chunk, const auto& f) const {
    static_assert(kFactors + 1 == kGroup / kWarp);
    const int factor = warp_role() - 1;
    if (factor >= 0) f(factor, factors.at(chunk.head, chunk.number)[factor]);
  }
};

/// What a sweep leaves of each chunk for the gradients' kernel. For each tile of columns, that is
/// the transposed state with which it came to the chunk, and then U or Z.
struct Trace {
  struct Units {
    float state, solution;
  };

  Table<Image> tiles{};  ///< Null if nothing is kept.
  Table<Units> units{};  ///< In float16: for each tile of columns, and each of keys.
  int key_tiles = 0;
  int tiles_per_column = 0;

  CW_DEVICE Image* state(const ChunkAt& chunk, int value_tile) const {
    return tiles.at(chunk.head, chunk.number) + value_tile * tiles_per_column;
  }

  CW_DEVICE Image* solution(const ChunkAt& chunk, int value_tile) const {
    return state(chunk, value_tile) + key_tiles;
  }

  CW_DEVICE Units& units_of(const ChunkAt& chunk, int value_tile, int key_tile) const {
    return units.at(chunk.head, chunk.number)[value_tile * key_tiles + key_tile];
  }
};

/// Forwards, it reads v and writes o. In reverse, it reads do, and writes dv if k v' is a term.
struct ChannelSweep : CommonSweep {
  Inputs inputs;
  TileLoader in;
  TileLoader out;  ///< With a head for each part: head * key_slices + the block's key slice.
  bool writes_out;
  KeptFactors factors;
  PreparedChunks prepared;
  Trace trace;

  void drop_outputs() {
    writes_out = false;
    trace = {};
  }

  CW_DEVICE ChunkAt chunk(const Work& work, int step) const {
    return {rows_at(work, step), work.head, work.key_head,
            work.segment.first_chunk + chunk_at(work, step)};
  }
};

void launch_forward(const ChannelSweep& sweep, void* stream);
void launch_reverse(const ChannelSweep& sweep, void* stream);

inline void launch_sweep(const ChannelSweep& sweep, void* stream) {
  sweep.backward ? launch_reverse(sweep, stream) : launch_forward(sweep, stream);
}

/// The kernel that finds the factors and the operands of every chunk at once.
struct PrepareArguments {
  Inputs inputs;
  EveryChunk chunks;
  Table<FactorScales> scales;
  PreparedChunks prepared;
};

void launch_prepare(const PrepareArguments& arguments, DType dtype, void* stream);

/// The kernel that finds all other gradients, for every chunk at once.
struct GradientArguments {
  Inputs inputs;
  EveryChunk chunks;
  TileLoader d_o, v;
  Table<FactorScales> scales;
  Trace forward, reverse;
  /// dq and dk are for each value head. With the norm, they are as gather() wants them.
  KeyTensors results;
  TileLoader dv, dw;
  Tokens dbeta;  ///< With a head for each part: head * key_tiles + the block's key tile.
  ParameterSums parameter_sums;
};

void launch_gradients(const GradientArguments& arguments, DType dtype, void* stream);

}  // namespace chunkwise::kernels::channels::CW_RUNG
