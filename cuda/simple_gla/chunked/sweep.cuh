// The arguments of simple GLA's two chunked kernels.
#pragma once

#include "cuda/io/scalars.cuh"
#include "cuda/io/serial_sums.cuh"
#include "cuda/simple_gla/chunked/panels.cuh"
#include "cuda/sweep/checkpoints.cuh"

namespace chunkwise::kernels::simple_gla::CW_RUNG {

/// A checkpoint has only the state, panel by panel.
using Kept = Checkpoints<0>;

struct Sweep : CommonSweep {
  TileLoader q, k, v;
  Kept checkpoints;
  PanelGrid grid;
  float scale;

  /// g of a panel's tokens 2 l and 2 l + 1, for lane l of one warp. Without a gate it is 0.
  CW_DEVICE Pair read_g(const Panel& panel, int step) const {
    return read_scalars_or(decay.g, /*otherwise=*/0, rows_at(panel, step), panel.head);
  }
};

/// With `backward` it carries E instead of S, for the summaries of the backward sweep. `k` is
/// then q, and `v` is do.
struct ForwardSweep : Sweep {
  bool outputs;  ///< If not, it only carries the state, and needs neither q nor o.
  TileLoader o;

  void drop_outputs() {
    outputs = false;
    checkpoints = {};
  }
};

/// The gradients come in parts: dq and dk for each block, dv for each slice of the keys, and dg for
/// each panel.
struct BackwardSweep : Sweep {
  TileLoader d_o, dq, dk, dv;
  Tokens dg;
  SerialSums key_sums;  ///< Of dq and dk.
};

/// Calls f.operator()<T, kKeyTiles>(blocks) for the sweep's type and panels. The driver counts work
/// by value head, and `blocks` is the same sweep counted by key head.
template <class AnySweep, class Function>
void with_panels(const AnySweep& sweep, const Function& f) {
  AnySweep blocks = sweep;
  blocks.heads = sweep.heads / sweep.heads_per_key;
  blocks.heads_per_key = 1;
  blocks.slices = sweep.grid.blocks_per_key_head();
  with_type(sweep.dtype, [&]<class T>() {
    if (sweep.block.key_tiles == 1) return f.template operator()<T, 1>(blocks);
    return f.template operator()<T, 2>(blocks);
  });
}

void launch_sweep(const ForwardSweep& sweep, void* stream);
void launch_sweep(const BackwardSweep& sweep, void* stream);

}  // namespace chunkwise::kernels::simple_gla::CW_RUNG
