// One decode step, in float32, split along the keys. Each block updates 64 rows of a key cache and
// attends to them, for all the query heads that share it. A second kernel combines the blocks'
// partial softmaxes.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "core/operators.hpp"
#include "cuda/io/rows.cuh"
#include "cuda/path/gate.cuh"
#include "cuda/tile/registers.cuh"

namespace chunkwise::kernels::path {
namespace {

/// The initial row maximum. It is finite, so that a logit of -inf minus the maximum is not NaN.
constexpr float kLowestMax = std::numeric_limits<float>::lowest();

/// An array of partial softmaxes, each over different rows. Each is V + 2 numbers: the weighted sum
/// of the values, the sum of the weights, and the largest logit, whose weight is 1.
struct Softmaxes {
  const float* data;
  std::int64_t count;
  int V;

  /// The largest logit of all. A whole warp calls this.
  CW_DEVICE float row_max() const {
    float row_max = kLowestMax;
    for (std::int64_t i = lane(); i < count; i += kWarp)
      row_max = std::fmax(row_max, get(i, V + 1));
    return max_of_lanes(row_max);
  }

  /// One of the V + 1 sums of the softmax over all the rows. (P3)
  CW_DEVICE float joined(int column, float row_max) const {
    float sum = 0;
#pragma unroll 8
    for (std::int64_t i = 0; i < count; ++i)
      sum += fast_exp2(get(i, V + 1) - row_max) * get(i, column);
    return sum;
  }

  CW_DEVICE float get(std::int64_t i, int column) const { return data[i * (V + 2) + column]; }
};

/// The blocks' softmaxes, and the lengths that say how many of them there are.
struct Parts {
  const void* lengths;
  bool wide;  ///< Whether the lengths have 64 bits.
  std::int64_t L;
  int count, heads, V;
  float* data;  ///< [B, HQ, count, V + 2].

  /// The rows in use after the step, or 0 if the length is out of range.
  CW_DEVICE std::int64_t rows(std::int64_t batch) const {
    const std::int64_t length = wide ? static_cast<const std::int64_t*>(lengths)[batch]
                                     : static_cast<const std::int32_t*>(lengths)[batch];
    return 0 <= length && length < L ? length + 1 : 0;
  }

  CW_DEVICE float* at(std::int64_t batch, std::int64_t head, std::int64_t part) const {
    return data + ((batch * heads + head) * count + part) * (V + 2);
  }
};

struct Step {
  Tokens q, k, v, w, beta, g;
  Tokens k_cache, v_cache, g_cache;
  Parts parts;
  float scale;
};

/// A team of kLanes lanes has a few rows in its registers, with four columns in each lane. It
/// issues all their loads at once. T is the type of the values.
template <class T, int kLanes>
struct Attend : Step {
  static constexpr int kRows = 8;
  static constexpr int kTeams = kTile / kRows;
  static constexpr int kThreads = kTeams * kLanes;
  static constexpr int kBlocksPerSm = kLanes == 16 ? 5 : 2;
  using Slab = Quad[kRows];

  struct Shared {
    float softmaxes[kTeams * (4 * kLanes + 2)];
  };

  /// One block's rows. All are old but the new token's, if that is among them.
  struct Rows {
    int batch, key_head;
    std::int64_t first;
    int count, old;

    CW_DEVICE Row at(int r, int head) const { return {batch, first + r, head}; }
    CW_DEVICE Row token(int head) const { return {batch, 0, head}; }
    CW_DEVICE std::int64_t start_in(const Tokens& cache, int r) const {
      return cache.row(batch, first + r, key_head);
    }
  };

  CW_DEVICE static int team() { return thread_index() / kLanes; }
  CW_DEVICE static int own_row(int i) { return team() + kTeams * i; }
  CW_DEVICE static int own_column(int c) { return lane() % kLanes + kLanes * c; }

  CW_DEVICE void run(Shared& shared) const {
    const int heads = static_cast<int>(k.heads);
    const int batch = block_index() / heads / parts.count;
    const auto first = std::int64_t{block_index() / heads % parts.count} * kTile;
    const std::int64_t left = parts.rows(batch) - first;
    if (left <= 0) return;
    const Rows rows{batch, block_index() % heads, first,
                    static_cast<int>(smaller<std::int64_t>(left, kTile)),
                    static_cast<int>(smaller<std::int64_t>(left - 1, kTile))};
    if (rows.old < rows.count) append(rows);

    Slab keys;
    Slab values;
    load<float>(keys, k_cache, rows);
    load<T>(values, v_cache, rows);
    update(keys, rows);
    const int group = parts.heads / heads;
    for (int head = rows.key_head * group; head < (rows.key_head + 1) * group; ++head) {
      attend(shared, keys, values, rows, head);
    }
  }

  CW_DEVICE void append(const Rows& rows) const {
    const int i = thread_index();
    const Row last = rows.at(rows.old, rows.key_head);
    if (i < k.width) last.set(k_cache, i, rows.token(rows.key_head).get(k, i));
    if (i < v.width) last.set(v_cache, i, rows.token(rows.key_head).get(v, i));
    sync_block();
  }

  /// Rows past the last one in use load that one again, which avoids a branch.
  template <class Element>
  CW_DEVICE static void load(Slab& slab, const Tokens& cache, const Rows& rows) {
    unrolled<kRows>([&](int i) {
      const std::int64_t start = rows.start_in(cache, smaller(own_row(i), rows.count - 1));
      unrolled<4>([&](int c) {
        slab[i].x[c] =
            own_column(c) < cache.width ? cache.get_as<Element>(start + own_column(c)) : 0;
      });
    });
  }

  CW_DEVICE static Quad own_part(const Tokens& tensor, const Row& row) {
    Quad part;
    unrolled<4>([&](int c) { part.x[c] = entry_or_zero(tensor, row, own_column(c)); });
    return part;
  }

  CW_DEVICE static float dot(const Quad& a, const Quad& b, float sum = 0) {
    unrolled<4>([&](int c) { sum += a.x[c] * b.x[c]; });
    return sum_lanes<kLanes>(sum);
  }

  /// (P1)
  CW_DEVICE void update(Slab& keys, const Rows& rows) const {
    const Quad direction = own_part(w, rows.token(rows.key_head));
    const float strength = rows.token(rows.key_head).get(beta);
    unrolled<kRows>([&](int i) {
      const float along = strength * dot(direction, keys[i]);
      if (own_row(i) >= rows.old) return;
      float* const key = static_cast<float*>(k_cache.data) + rows.start_in(k_cache, own_row(i));
      unrolled<4>([&](int c) {
        keys[i].x[c] -= along * direction.x[c];
        if (own_column(c) < k.width) key[own_column(c)] = keys[i].x[c];
      });
    });
  }

  /// Lane i of a team adds the new token's gate to the sum of the team's row i, and returns that.
  CW_DEVICE float update_gate(const Rows& rows, int head) const {
    const int r = own_row(lane() % kLanes);
    if (!g.data || r >= rows.count) return 0;
    const float G = r < rows.old ? rows.at(r, head).get(g_cache) + rows.token(head).get(g) : 0;
    rows.at(r, head).set(g_cache, 0, G);
    return G;
  }

  /// (P2), (P3)
  CW_DEVICE void attend(Shared& shared, const Slab& keys, const Slab& values, const Rows& rows,
                        int head) const {
    const Quad query = own_part(q, rows.token(head));
    const float G = update_gate(rows, head);
    float logits[kRows];
    float row_max = kLowestMax;
    unrolled<kRows>([&](int i) {
      const float logit = scale * kToBaseTwo * dot(query, keys[i], lane() % kLanes == i ? G : 0);
      logits[i] = own_row(i) < rows.count ? logit : -INFINITY;
      row_max = std::fmax(row_max, logits[i]);
    });
    Quad weighted{};
    float sum = 0;
    unrolled<kRows>([&](int i) {
      const float weight = fast_exp2(logits[i] - row_max);
      sum += weight;
      unrolled<4>([&](int c) { weighted.x[c] += weight * values[i].x[c]; });
    });
    join_teams(shared, weighted, sum, row_max, parts.at(rows.batch, head, rows.first / kTile));
  }

  CW_DEVICE void join_teams(Shared& shared, const Quad& weighted, float sum, float row_max,
                            float* part) const {
    const int V = parts.V;
    float* const own = shared.softmaxes + team() * (V + 2);
    unrolled<4>([&](int c) {
      if (own_column(c) < V) own[own_column(c)] = weighted.x[c];
    });
    if (lane() % kLanes < 2) own[V + lane() % 2] = lane() % 2 == 0 ? sum : row_max;
    sync_block();  // Every team's softmax is there.
    const Softmaxes teams{shared.softmaxes, kTeams, V};
    const float highest = teams.row_max();
    const int column = thread_index();
    if (column < V + 2) part[column] = column <= V ? teams.joined(column, highest) : highest;
    sync_block();  // They have been read.
  }
};

/// Combines the blocks' partial softmaxes. A length out of range has none, which gives 0 / 0 = NaN.
struct Join {
  Parts parts;
  Tokens o;

  CW_DEVICE void operator()(const Row& row) const {
    const Softmaxes blocks{parts.at(row.batch, row.head, 0),
                           divide_up(parts.rows(row.batch), kTile), parts.V};
    const float row_max = blocks.row_max();
    const float sum = blocks.joined(parts.V, row_max);
    for (int c = lane(); c < parts.V; c += kWarp) row.set(o, c, blocks.joined(c, row_max) / sum);
  }
};

void launch_attend(const Step& step, std::int64_t blocks, void* stream) {
  const auto with = [&]<class T>() {
    if (std::max(step.k.width, step.v.width) <= kTile)
      return launch(Attend<T, 16>{step}, blocks, stream);
    launch(Attend<T, kWarp>{step}, blocks, stream);
  };
  step.v.dtype == DType::float32 ? with.operator()<float>() : with_type(step.v.dtype, with);
}

Prepare decoding(const PathDecodeArgs& args, core::Pass pass) {
  const core::Shape shape = core::validate(args, pass, Device::cuda);
  const std::int64_t count = divide_up(shape.T, kTile);
  check_blocks(shape.B * count * shape.H);
  return [=](Arenas& arenas) -> Launches {
    auto* const data = arenas.workspace.take<float>(shape.B * shape.HV * count * (shape.V + 2));
    const bool wide = args.lengths.dtype == DType::int64;
    const Parts parts{args.lengths.data,
                      wide,
                      shape.T,
                      static_cast<int>(count),
                      static_cast<int>(shape.HV),
                      static_cast<int>(shape.V),
                      data};
    return [=](void* stream) {
      const Step step{tokens_of(args.q),
                      tokens_of(args.k),
                      tokens_of(args.v),
                      tokens_of(args.w),
                      tokens_of(args.beta),
                      tokens_of(args.g),
                      tokens_of(args.k_cache),
                      tokens_of(args.v_cache),
                      tokens_of(args.g_cache),
                      parts,
                      static_cast<float>(shape.scale)};
      launch_attend(step, shape.HV > 0 ? shape.B * count * shape.H : 0, stream);
      for_each_row(tokens_of(args.o), Join{parts, tokens_of(args.o)}, stream);
    };
  };
}

}  // namespace
}  // namespace chunkwise::kernels::path

namespace chunkwise::cuda {

std::size_t decode_workspace(const PathDecodeArgs& args) {
  kernels::Arenas arenas;
  kernels::path::decoding(args, core::Pass::plan)(arenas);
  return arenas.workspace.used();
}

void decode(const PathDecodeArgs& args, const Resources& resources) {
  kernels::execute(kernels::path::decoding(args, core::Pass::forward), resources);
}

}  // namespace chunkwise::cuda
