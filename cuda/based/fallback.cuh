// Recomputes in float64 the heads whose 16-bit features cancel too much. (B16)
//
// A query reads (q'k)^2 as a sum of products q_i q_j k_i k_j. If it is nearly at right angles to a
// long key, those terms are far larger than their sum, and their roundings swamp it. The chunked
// kernels flag each sequence and head in which that happens. A last kernel then overwrites the
// results of the flagged ones, and returns at once if there are none.
#pragma once

#include <cstdint>

#include "cuda/based/call.cuh"

namespace chunkwise::kernels::based {

/// A query is ill-conditioned if D of (B16) is more than this many times its z.
inline constexpr float kMostCancellation = 4;

/// For each sequence and head, what must be recomputed: 0 for nothing, 1 for the states and the
/// gradients, and from_token() for outputs too. The largest flag holds.
class FallbackFlags {
 public:
  /// Earlier outputs stay as they are, so that no output's bits depend on a later token.
  CW_DEVICE static int from_token(const Sequences& sequences, std::int64_t token) {
    return static_cast<int>(1 + sequences.T - token);
  }

  FallbackFlags() = default;
  FallbackFlags(const Call& call, Arena& workspace)
      : flags_(workspace.take_table<int>(call.shape.N, call.shape.H)) {}

  /// Gives the flags their first values, before a pass's sweeps. With `has_later_queries`, the
  /// state at each sequence's end is read by another call: there is an `ht` or a `dht`.
  void reset(const Call& call, bool has_later_queries, void* stream) const;

  CW_DEVICE int& at(std::int64_t sequence, std::int64_t head) const {
    return *flags_.at(sequence, head);
  }

 private:
  Table<int> flags_{};
};

/// Overwrites `ht` of the flagged heads, and their `o` and `z` from the first flagged token on.
/// `ht` must not be `h0`.
void recompute_forward(const Call& call, const FallbackFlags& flags, void* stream);

/// Overwrites their `dq`, `dk`, `dv` and `dh0`. `dq` and `dk` have a head for each 64 columns of
/// the values. With `use_norm`, `weights` and `dz` are scratch: a float32 for each token and head.
void recompute_backward(const Call& call, const FallbackFlags& flags, const Tokens& weights,
                        const Tokens& dz, void* stream);

}  // namespace chunkwise::kernels::based
