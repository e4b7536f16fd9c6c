// How the states are dealt out to blocks.
//
// A panel is 64 columns and up to 128 rows of one value head's state: what a warpgroup holds in its
// registers. Panels never mix, so each goes through a sweep as if it were a head of its own.
//
// On Hopper a block takes two panels that read the same q and k. They are the two halves of a head
// with V = 128, or two heads of a group with V = 64, as in Mamba-2. Either way the block loads q
// and k once, and writes one part of dq and dk for both.
#pragma once

#include <cstdint>

#include "core/shape.hpp"
#include "cuda/sweep/state_tiles.cuh"
#include "cuda/sweep/sweep.cuh"

namespace chunkwise::kernels::simple_gla::CW_RUNG {

/// In a block.
inline constexpr int kPanels = kHopper ? 2 : 1;

constexpr BlockShape panel_shape(std::int64_t K) { return {K <= kTile ? 1 : 2, 1}; }

/// A panel's work. Its `head` is a value head, and its `slice` counts that head's panels.
struct Panel : Work {
  int value_tile;
  int first_key_tile;
  int part;  ///< Its head in o or dv, which have a part for each slice of the keys.

  CW_DEVICE StateWindow window() const { return {value_tile, first_key_tile}; }
};

/// A block's panels, in shared memory. If it has only one, the second repeats the first.
struct Panels {
  Panel at[kPanels];
  int count;
};

/// How many panels a call has.
struct PanelGrid {
  int group;        ///< Value heads for each key head.
  int value_tiles;  ///< Of each value head.
  int key_slices;
  int key_tiles;  ///< In each of those.

  static PanelGrid of(const core::Shape& shape, std::int64_t group) {
    const BlockShape panel = panel_shape(shape.K);
    return {static_cast<int>(group), panel.value_slices(shape.V), panel.key_slices(shape.K),
            panel.key_tiles};
  }

  constexpr int panels_per_head() const { return value_tiles * key_slices; }

  /// The blocks that read the same tiles of q and k. Each finds a part of dq and dk.
  constexpr int key_parts() const { return (group * value_tiles + kPanels - 1) / kPanels; }

  constexpr int blocks_per_key_head() const { return key_parts() * key_slices; }

  /// A block's part of dq and dk, among those of all key heads.
  CW_DEVICE int key_part(const Work& block) const {
    return block.key_head * key_parts() + block.slice / key_slices;
  }

  /// One thread calls it. The block's `slice` counts the blocks of its key head.
  CW_DEVICE void deal(const Work& block, Panels& panels) const {
    const int key_slice = block.slice % key_slices;
    const int first = block.slice / key_slices * kPanels;
    panels.count = smaller(kPanels, group * value_tiles - first);
    for (int w = 0; w < kPanels; ++w) {
      const int column = first + smaller(w, panels.count - 1);
      const int head = block.key_head * group + column / value_tiles;
      const int value_tile = column % value_tiles;
      panels.at[w] = {block, value_tile, key_slice * key_tiles, head * key_slices + key_slice};
      panels.at[w].head = head;
      panels.at[w].slice = value_tile * key_slices + key_slice;
    }
  }
};

}  // namespace chunkwise::kernels::simple_gla::CW_RUNG
