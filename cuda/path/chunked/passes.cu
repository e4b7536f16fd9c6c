// PaTH's chunked passes. Both begin by moving the queries and keys to the edges of their tiles and
// blocks, unless the forward pass has kept those for the backward pass. Attention then needs one
// more product than usual for each step of its route.
#include <algorithm>
#include <array>
#include <cstddef>

#include "cuda/io/aligned.cuh"
#include "cuda/path/chunked/microbatches.cuh"
#include "cuda/path/chunked/pipeline.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

int width_of(const Call& call) {
  return static_cast<int>(divide_up(std::max(call.shape.K, call.shape.V), kTile));
}

Workspace empty_workspace(const Call& call, bool backward) {
  const bool has_work = call.sequences.total > 0 && call.shape.N > 0 && call.shape.HV > 0;
  const std::int64_t tiles = has_work ? 2 * call.sequences.chunk_numbers(kPairTokens) : 0;
  const std::int64_t blocks = has_work ? call.sequences.chunk_numbers(kBlockTokens) : 0;
  check_blocks(tiles * call.shape.HV);
  return {call.sequences,
          static_cast<int>(call.shape.H),
          static_cast<int>(call.group()),
          width_of(call),
          static_cast<int>(tiles),
          static_cast<int>(blocks),
          call.scale(),
          call.gated(),
          backward};
}

/// Lays out the workspace for one microbatch, and what the forward pass saves for the whole batch.
/// It also launches the kernels that both passes share.
class Layout {
 public:
  Layout(const Call& whole, Arenas& arenas, bool backward)
      : workspace(empty_workspace(whole, backward)),
        is_kept_(whole.keeps_what_pays() && count_microbatches(whole) == 1) {
    const auto lse = arenas.saved.take_table<Vector>(whole.shape.HV, workspace.tiles);
    kept_o = take_tokens(arenas.saved, whole.v, whole.shape.HV, whole.shape.V, DType::float32);
    const Call call = first_microbatch(whole).part_of(whole);
    workspace = empty_workspace(call, backward);
    workspace.lse = lse;
    Arena& arena = arenas.workspace;
    const std::size_t start = arena.used();
    take_sums(call, arena);
    zeroed_bytes_ = arena.used() - start;
    if (prepares()) workspace.gates = GateSums::take(arena, call);
    take_prepared(call, is_kept_ ? arenas.saved : arena);
    if (backward) take_for_backward(call, arena);
  }

  /// Calls f(call, layout) for each microbatch in turn.
  template <class Function>
  void for_each_microbatch(const Call& whole, const Function& f) const {
    const Sequences& sequences = whole.sequences;
    const std::int64_t size = first_microbatch(whole).count;
    for (std::int64_t first = 0; first < sequences.count; first += size) {
      const Microbatch microbatch{first, std::min(size, sequences.count - first)};
      const Call call = microbatch.part_of(whole);
      const Workspace own = empty_workspace(call, workspace.backward);
      Layout layout = *this;
      layout.workspace.sequences = own.sequences;
      layout.workspace.tiles = own.tiles;
      layout.workspace.blocks = own.blocks;
      layout.workspace.lse.data += 2 * first * pairs_per_sequence(sequences);
      layout.kept_o = microbatch.part_of(kept_o, sequences);
      f(call, layout);
    }
  }

  /// Both passes start with this.
  void preprocess(const Call& call, void* stream) const {
    fill_with_zeros(workspace.work_counters, zeroed_bytes_, stream);
    if (!prepares()) return;
    workspace.gates.find(call, stream);
    prepare_tiles(call, workspace, stream);
    chain_tiles(workspace, Direction::right, stream);
  }

  /// Runs both backward attention kernels. A deterministic call runs them twice: see totals.cuh.
  void backward_attention(const Call& call, void* stream) const {
    if (!call.options.deterministic) {
      launch_both(call, Adding::in_float32, stream);
      return;
    }
    launch_both(call, Adding::measuring, stream);
    fill_with_zeros(workspace.work_counters, kWorkCounters * sizeof *workspace.work_counters,
                    stream);
    launch_both(call, Adding::in_fixed_point, stream);
    for (const auto totals : kTotals) (workspace.*totals).settle(stream);
  }

  Workspace workspace;
  Tokens kept_o;

 private:
  static constexpr int kWorkCounters = 2;
  static constexpr std::array kTotals{&Workspace::d_tile_matrices, &Workspace::d_block_matrices,
                                      &Workspace::d_gates};

  bool prepares() const { return !(workspace.backward && is_kept_); }

  void launch_both(const Call& call, Adding adding, void* stream) const {
    Workspace in_mode = workspace;
    for (const auto totals : kTotals) (in_mode.*totals).adding = adding;
    backward_queries(call, in_mode, kept_o, stream);
    backward_keys(call, in_mode, stream);
  }

  void take_sums(const Call& call, Arena& arena) {
    workspace.work_counters = arena.take<unsigned>(kWorkCounters);
    if (!workspace.backward) return;
    const bool exact = call.options.deterministic;
    const int matrix = workspace.width * workspace.width * kTile * kTile;
    workspace.d_tile_matrices = Totals::take(arena, call.shape.H, workspace.tiles, matrix, exact);
    workspace.d_block_matrices = Totals::take(arena, call.shape.H, workspace.blocks, matrix, exact);
    if (workspace.gated)
      workspace.d_gates = Totals::take(arena, call.shape.HV, workspace.tiles, kTile, exact);
  }

  static TileBuffer take_tiles(Arena& arena, std::int64_t heads, std::int64_t entries, int images) {
    return arena.take_table<Piece>(heads, entries, images * kTilePieces);
  }

  /// What preprocess() finds. No later kernel writes it.
  void take_prepared(const Call& call, Arena& arena) {
    const std::int64_t H = call.shape.H;
    const std::int64_t HQ = call.shape.HV;
    const int tiles = workspace.tiles;
    const int width = workspace.width;
    workspace.key_stats = arena.take_table<KeyStats>(HQ, tiles);
    workspace.query_stats = arena.take_table<QueryStats>(HQ, tiles);
    workspace.queries.of_tile = take_tiles(arena, HQ, tiles, width);
    workspace.keys = {take_tiles(arena, H, tiles, width), take_tiles(arena, H, tiles, width)};
    workspace.logits = take_tiles(arena, HQ, tiles, 1);
    workspace.tile_matrices = take_tiles(arena, H, tiles, width * width);
    workspace.block_matrices = take_tiles(arena, H, workspace.blocks, width * width);
  }

  void take_for_backward(const Call& call, Arena& arena) {
    const std::int64_t H = call.shape.H;
    const std::int64_t HQ = call.shape.HV;
    const int tiles = workspace.tiles;
    const int width = workspace.width;
    workspace.backward_stats = arena.take_table<BackwardStats>(HQ, tiles);
    workspace.queries.of_block = take_tiles(arena, HQ, tiles, width);
    workspace.prefixes = take_tiles(arena, H, tiles, width * width);
    workspace.d_queries = {take_tiles(arena, HQ, tiles, width),
                           take_tiles(arena, HQ, tiles, width)};
    workspace.d_keys = take_tiles(arena, H, tiles, width);
    workspace.d_logits = take_tiles(arena, HQ, tiles, 1);
    workspace.d_query_units = arena.take_table<GradientUnits>(HQ, tiles);
    workspace.d_block_units = arena.take_table<float>(HQ, tiles);
    workspace.d_key_units = arena.take_table<Vector>(H, tiles);
    const std::int64_t most_steps = kBlockTiles + call.shape.T / kBlockTokens;
    workspace.stacks =
        take_tiles(arena, kConsumers * workspace.persistent_blocks(HQ, call), most_steps, width);
  }

  bool is_kept_;  ///< Whether the forward pass saves what it has prepared.
  std::size_t zeroed_bytes_ = 0;
};

/// Makes the aligned copies of the inputs, and returns the call that reads them.
Call with_aligned_copies(Call call, const AlignedVectors& aligned, void* stream) {
  aligned.copy_in(stream);
  aligned.substitute_in(call);
  return call;
}

Launches forward(const Call& call, Arenas& arenas) {
  const AlignedVectors aligned = AlignedVectors::forward(arenas.workspace, call);
  const Layout layout(call, arenas, /*backward=*/false);
  return [=](void* stream) {
    const Call usable = with_aligned_copies(call, aligned, stream);
    layout.for_each_microbatch(usable, [&](const Call& part, const Layout& own) {
      own.preprocess(part, stream);
      attend(part, own.workspace, own.kept_o, stream);
      write_key_cache(part, own.workspace, stream);
    });
    write_gate_cache(usable, stream);
    aligned.copy_out(call, stream, call.k_cache, call.g_cache);
  };
}

Launches backward(const Call& call, Arenas& arenas) {
  const AlignedVectors aligned = AlignedVectors::backward(arenas.workspace, call);
  const Layout layout(call, arenas, /*backward=*/true);
  return [=](void* stream) {
    const Call usable = with_aligned_copies(call, aligned, stream);
    layout.for_each_microbatch(usable, [&](const Call& part, const Layout& own) {
      own.preprocess(part, stream);
      chain_tiles(own.workspace, Direction::left, stream);
      own.backward_attention(part, stream);
      sum_gate_gradients(part, own.workspace, stream);
      fold_blocks(part, own.workspace, stream);
      finish_tiles(part, own.workspace, stream);
    });
    aligned.copy_out(call, stream, call.dw, call.dbeta, call.dg);
  };
}

std::string describe(const Call& call) {
  return "blocks of 512 tokens, head size " + std::to_string(kTile * width_of(call)) +
         (count_microbatches(call) > 1 ? ", in microbatches" : "");
}

}  // namespace

Kernels<Call> kernels_in(cuda::Form /*form*/) { return {describe, forward, backward}; }

}  // namespace chunkwise::kernels::path::CW_RUNG
