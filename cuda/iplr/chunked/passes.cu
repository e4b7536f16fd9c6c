// IPLR's chunked passes. The forward pass is one sweep, and the backward pass six. Only U and Z
// pass between those: no chunk's state is ever stored.
#include <algorithm>

#include "cuda/io/aligned.cuh"
#include "cuda/iplr/chunked/sweep.cuh"

namespace chunkwise::kernels::iplr::CW_RUNG {
namespace {

/// Keys longer than a block can hold take two, and each finds a part of the output.
int key_slices_for(std::int64_t key_width) {
  return static_cast<int>(divide_up(key_width, 4 * kTile));
}

int slices_for(std::int64_t key_width, std::int64_t value_width) {
  return key_slices_for(key_width) * block_shape(key_width).slices_of(value_width);
}

Split split_for(const Call& call) {
  const std::int64_t K = call.shape.K;
  const std::int64_t V = call.shape.V;
  return split_of(call, std::max(slices_for(K, V), slices_for(V, K)));
}

/// The call with each tensor where a TileLoader can reach it.
struct AlignedCall {
  AlignedVectors vectors;
  AlignedCopy a, b;
  AlignedCopy da{}, db{};

  AlignedCall(const Call& call, const AlignedVectors& common, Arena& arena)
      : vectors(common),
        a(AlignedCopy::vectors(arena, call.a)),
        b(AlignedCopy::vectors(arena, call.b)) {}

  /// Stages the inputs, and returns the call that reads them.
  Call begin(Call call, void* stream) const {
    vectors.copy_in(stream);
    a.copy_in(stream);
    b.copy_in(stream);
    vectors.stand_in(call);
    call.a = a.tensor();
    call.b = b.tensor();
    call.da = da.tensor();
    call.db = db.tensor();
    return call;
  }

  void end(const Call& call, void* stream) const {
    da.copy_out(stream);
    db.copy_out(stream);
    vectors.copy_out(call, stream, da.given(), db.given());
  }
};

/// Runs sweeps in one direction. If sequences are split, the one that solves first links their
/// segments, and those that read its state start from the same links.
class Sweeper {
 public:
  Sweeper(const Call& call, Arena& workspace)
      : call_(call),
        split_(split_for(call)),
        linked_(take_states(workspace, split_.slots, call.shape.H, call.shape.K, call.shape.V)),
        transitions_(
            take_states(workspace, split_.slots, call.shape.H, call.shape.K, call.shape.K)) {}

  void run(const Roles& r, void* stream) const {
    const BlockShape block = block_shape(r.key.width);
    const bool solves = r.direction.solves;
    ChunkedSweep sweep{scheduler_of(call_, split_, slices_for(r.key.width, r.value.width)),
                       TileLoader(r.query),
                       TileLoader(r.key),
                       TileLoader(r.value),
                       TileLoader(r.a),
                       TileLoader(r.b),
                       TileLoader(r.u),
                       TileLoader(r.out),
                       r.direction,
                       Scaling::of(r.direction),
                       r.out.width > 0,
                       solves && r.u.width > 0};
    sweep.key_slices = key_slices_for(r.key.width);
    sweep.carries = {r.start, r.finish, solves ? linked_ : linked_.transposed(), transitions_,
                     r.direction.backwards()};
    if (solves && split_.slots > 0) {
      ChunkedSweep summary = summary_of(sweep, block);
      summary.writes_out = summary.writes_u = false;
      launch_chunked(summary, r.key.dtype, block, stream);
      link_segments(split_, sweep.carries, sweep.heads, stream);  // (I13)
    }
    launch_chunked(sweep, r.key.dtype, block, stream);
  }

 private:
  CommonCall call_;
  Split split_;
  States linked_, transitions_;
};

Launches forward(const Call& call, Arenas& arenas) {
  const AlignedCall aligned(call, AlignedVectors::forward(arenas.workspace, call),
                            arenas.workspace);
  const Sweeper sweeper(call, arenas.workspace);
  return [=](void* stream) {
    sweeper.run(output_sweep(aligned.begin(call, stream)), stream);
    aligned.end(call, stream);
  };
}

Launches backward(const Call& call, Arenas& arenas) {
  Arena& workspace = arenas.workspace;
  const int parts = key_slices_for(call.shape.V);
  AlignedCall aligned(call, AlignedVectors::backward(workspace, call, parts), workspace);
  aligned.da = AlignedCopy::vectors(workspace, call.da, parts);
  aligned.db = AlignedCopy::vectors(workspace, call.db, parts);
  const Tokens& v = aligned.vectors.v.tensor();
  const Tokens U = take_tokens(workspace, v, v.heads, v.width, v.dtype);
  const Tokens Z = take_tokens(workspace, v, v.heads, v.width, v.dtype);
  const Sweeper forwards(call, workspace);
  const Sweeper backwards(call, workspace);

  return [=](void* stream) {
    const Call usable = aligned.begin(call, stream);
    const auto run = [&](const Roles& roles) {
      (roles.direction.backwards() ? backwards : forwards).run(roles, stream);
    };
    std::ranges::for_each(solving_sweeps(usable, U, Z), run);
    std::ranges::for_each(reading_sweeps(usable, U, Z), run);
    aligned.end(call, stream);
  };
}

std::string describe(const Call& call) {
  const auto [key_tiles, value_tiles] = block_shape(call.shape.K);
  return describe_chunked(kTile * key_tiles, kTile * value_tiles, split_for(call));
}

}  // namespace

Kernels<Call> chunked_kernels() { return {describe, forward, backward}; }

}  // namespace chunkwise::kernels::iplr::CW_RUNG
