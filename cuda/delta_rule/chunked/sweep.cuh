// The arguments of the delta rule's two chunked kernels.
#pragma once

#include "cuda/io/activations.cuh"
#include "cuda/io/serial_sums.cuh"
#include "cuda/sweep/affine.cuh"
#include "cuda/sweep/checkpoints.cuh"

namespace chunkwise::kernels::delta_rule::CW_RUNG {

/// Beside each chunk's state, a checkpoint has the two terms of the inverse T.
using Kept = Checkpoints<2>;

struct Sweep : CommonSweep {
  TileLoader q, k, v;
  Tokens beta;
  Kept checkpoints;
  float scale;
  bool normalize;

  constexpr bool gated() const { return decay.is_per_token(); }
};

struct ForwardSweep : Sweep {
  bool outputs;  ///< If not, it only carries the state, and needs neither q nor o.
  TileLoader o;
  States mirrored;  ///< Where a summary also writes Phi', for a backward sweep.
  GateActivation gate_activation;
  BetaActivation beta_activation;

  void drop_outputs() {
    outputs = false;
    checkpoints = {};
  }

  /// All of a head's slices find the same T, so only the first keeps it.
  CW_DEVICE bool keeps_inverses(const Work& work) const {
    return checkpoints.data != nullptr && work.slice == 0;
  }
};

/// A block finds only its own part of dq, dk, dbeta and dg. The last two have a head for each.
/// The kernel has no registers to spare for the activations, so its beta and g have had them.
struct BackwardSweep : Sweep {
  TileLoader d_o, dq, dk, dv;
  Tokens dbeta, dg;
  SerialSums key_sums;  ///< Of dq and dk.

  CW_DEVICE int part(const Work& work) const { return work.head * slices + work.slice; }

  /// Whether no two blocks read the same inputs.
  constexpr bool reads_once() const { return heads_per_key * slices == 1; }
};

/// Whether the backward kernel takes dq and dk through the normalization itself. For that it must
/// have whole rows of them at once.
constexpr bool finishes_norms(int key_tiles) { return kHopper && key_tiles <= 2; }

void launch_sweep(const ForwardSweep& sweep, void* stream);
void launch_sweep(const BackwardSweep& sweep, void* stream);

}  // namespace chunkwise::kernels::delta_rule::CW_RUNG
