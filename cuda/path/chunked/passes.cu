// PaTH's chunked passes. Both begin by moving the queries and keys to the edges of their tiles
// and blocks, after which attention needs one more product for each leg of its route.
#include <algorithm>
#include <array>
#include <cstddef>

#include "cuda/io/aligned.cuh"
#include "cuda/path/chunked/pipe.cuh"

namespace chunkwise::kernels::path::CW_RUNG {
namespace {

int width_of(const Call& call) {
  return static_cast<int>(divide_up(std::max(call.shape.K, call.shape.V), kTile));
}

Depot empty_depot(const Call& call, bool backward) {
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

/// The depot and the copy of o, laid out.
class Layout {
 public:
  Layout(const Call& call, Arenas& arenas, bool backward) : depot(empty_depot(call, backward)) {
    depot.lse = arenas.saved.take_table<Vector>(call.shape.HV, depot.tiles);
    kept_o = take_tokens(arenas.saved, call.v, call.shape.HV, call.shape.V, DType::float32);
    Arena& arena = arenas.workspace;
    const std::size_t start = arena.used();
    take_sums(call, arena);
    zeroed_bytes_ = arena.used() - start;
    take_shelves(call, arena);
  }

  /// What both passes do first.
  void begin(const Call& call, void* stream) const {
    fill_with_zeros(depot.tickets, zeroed_bytes_, stream);
    depot.gates.find(call, stream);
    prepare_tiles(call, depot, stream);
    chain_tiles(depot, Way::right, stream);
  }

  /// Both backward walks. A deterministic call makes them twice: see totals.cuh.
  void retrace(const Call& call, void* stream) const {
    if (!call.options.deterministic) {
      walk(call, Adding::in_float32, stream);
      return;
    }
    walk(call, Adding::measuring, stream);
    fill_with_zeros(depot.tickets, kTickets * sizeof *depot.tickets, stream);
    walk(call, Adding::in_fixed_point, stream);
    for (const auto totals : kTotals) (depot.*totals).settle(stream);
  }

  Depot depot;
  Tokens kept_o;

 private:
  static constexpr int kTickets = 2;
  static constexpr std::array kTotals{&Depot::d_tile_matrices, &Depot::d_block_matrices,
                                      &Depot::d_gates};

  void walk(const Call& call, Adding adding, void* stream) const {
    Depot adding_so = depot;
    for (const auto totals : kTotals) (adding_so.*totals).adding = adding;
    retrace_queries(call, adding_so, kept_o, stream);
    retrace_keys(call, adding_so, stream);
  }

  void take_sums(const Call& call, Arena& arena) {
    depot.tickets = arena.take<unsigned>(kTickets);
    if (!depot.backward) return;
    const bool exact = call.options.deterministic;
    const int matrix = depot.width * depot.width * kTile * kTile;
    depot.d_tile_matrices = Totals::take(arena, call.shape.H, depot.tiles, matrix, exact);
    depot.d_block_matrices = Totals::take(arena, call.shape.H, depot.blocks, matrix, exact);
    if (depot.gated) depot.d_gates = Totals::take(arena, call.shape.HV, depot.tiles, kTile, exact);
  }

  void take_shelves(const Call& call, Arena& arena) {
    const auto shelf = [&](std::int64_t heads, std::int64_t entries, int images) {
      return arena.take_table<Piece>(heads, entries, images * kTilePieces);
    };
    const std::int64_t H = call.shape.H;
    const std::int64_t HQ = call.shape.HV;
    const int tiles = depot.tiles;
    const int width = depot.width;
    depot.gates = GateSums::take(arena, call);
    depot.key_notes = arena.take_table<KeyNotes>(HQ, tiles);
    depot.query_notes = arena.take_table<QueryNotes>(HQ, tiles);
    depot.queries.of_tile = shelf(HQ, tiles, width);
    depot.keys = {shelf(H, tiles, width), shelf(H, tiles, width)};
    depot.logits = shelf(HQ, tiles, 1);
    depot.tile_matrices = shelf(H, tiles, width * width);
    depot.block_matrices = shelf(H, depot.blocks, width * width);
    if (!depot.backward) return;

    depot.queries.of_block = shelf(HQ, tiles, width);
    depot.prefixes = shelf(H, tiles, width * width);
    depot.d_queries = {shelf(HQ, tiles, width), shelf(HQ, tiles, width)};
    depot.d_keys = shelf(H, tiles, width);
    depot.d_logits = shelf(HQ, tiles, 1);
    depot.d_query_units = arena.take_table<GradientUnits>(HQ, tiles);
    depot.d_block_units = arena.take_table<float>(HQ, tiles);
    depot.d_key_units = arena.take_table<Vector>(H, tiles);
    const std::int64_t most_legs = kBlockTiles + call.shape.T / kBlockTokens;
    depot.stacks = shelf(kWalkers * depot.walking_blocks(HQ, call), most_legs, width);
  }

  std::size_t zeroed_bytes_ = 0;
};

/// Stages the inputs, and returns the call that reads them.
Call stage(Call call, const AlignedVectors& aligned, void* stream) {
  aligned.copy_in(stream);
  aligned.substitute_in(call);
  return call;
}

Launches forward(const Call& call, Arenas& arenas) {
  const AlignedVectors aligned = AlignedVectors::forward(arenas.workspace, call);
  const Layout layout(call, arenas, /*backward=*/false);
  return [=](void* stream) {
    const Call usable = stage(call, aligned, stream);
    layout.begin(usable, stream);
    attend(usable, layout.depot, layout.kept_o, stream);
    write_key_cache(usable, layout.depot, stream);
    write_gate_cache(usable, stream);
    aligned.copy_out(call, stream, call.k_cache, call.g_cache);
  };
}

Launches backward(const Call& call, Arenas& arenas) {
  const AlignedVectors aligned = AlignedVectors::backward(arenas.workspace, call);
  const Layout layout(call, arenas, /*backward=*/true);
  return [=](void* stream) {
    const Call usable = stage(call, aligned, stream);
    layout.begin(usable, stream);
    chain_tiles(layout.depot, Way::left, stream);
    layout.retrace(usable, stream);
    sum_gate_gradients(usable, layout.depot, stream);
    fold_blocks(usable, layout.depot, stream);
    finish_tiles(usable, layout.depot, stream);
    aligned.copy_out(call, stream, call.dw, call.dbeta, call.dg);
  };
}

std::string describe(const Call& call) {
  return "blocks of 512 tokens, head size " + std::to_string(kTile * width_of(call));
}

}  // namespace

Kernels<Call> kernels_in(cuda::Form /*form*/) { return {describe, forward, backward}; }

}  // namespace chunkwise::kernels::path::CW_RUNG
