// The order in which a tile group visits the other tiles, on its way to one end of its sequence.
//
// A route is a list of steps. In each, the consumers attend to some tiles, and then multiply their
// rows by those tiles' matrix. Within the group's own block a step is one tile, and beyond it a
// whole block. For the queries of tiles 18 and 19, which go left:
//
//     tiles       0 1 2 3 4 5 6 7 | 8 9 10 11 12 13 14 15 | 16  17  18  19
//     steps       ------ 4 ------   --------- 3 ---------    2   1   0
//     consumers                                                     ^^  ^^
//
// Step 0 is one consumer's own tile, so only the other consumer takes it. A group of one tile has
// no such step.
#pragma once

#include "cuda/path/chunked/workspace.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

struct RouteStep {
  int first, tiles;
  bool is_block;
};

template <Direction kDirection>
class Route {
 public:
  /// For the tile group that starts at tile `first`, in a sequence of `tiles`.
  CW_DEVICE Route(int first, int tiles) : first_(first), tiles_(tiles) {}

  CW_DEVICE int tile_steps() const {
    const int inside = first_ % kBlockTiles;
    return kLeft ? inside + kConsumers - 1 : smaller(kBlockTiles - inside, tiles_ - first_) - 1;
  }

  CW_DEVICE int steps() const {
    const int block = first_ / kBlockTiles;
    return tile_steps() + (kLeft ? block : (tiles_ - 1) / kBlockTiles - block);
  }

  CW_DEVICE RouteStep step(int s) const {
    if (s < tile_steps())
      return {kLeft ? first_ + kConsumers - 2 - s : first_ + 1 + s, 1, /*is_block=*/false};
    const int away = s - tile_steps() + 1;
    const int first = kBlockTiles * (first_ / kBlockTiles + (kLeft ? -away : away));
    return {first, smaller(kBlockTiles, tiles_ - first), /*is_block=*/true};
  }

  /// The step at which a consumer joins the route.
  CW_DEVICE static int first_step(int consumer) {
    return kLeft ? kConsumers - 1 - consumer : consumer;
  }

 private:
  static constexpr bool kLeft = kDirection == Direction::left;

  int first_, tiles_;
};

}  // namespace chunkwise::kernels::path::CW_RUNG
