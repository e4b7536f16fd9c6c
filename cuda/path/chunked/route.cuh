// The tiles that a party of tiles meets, as it walks to one end of its sequence.
//
// A route is a list of legs. On each, the walkers meet some tiles and then cross their matrix.
// Within the walkers' own block a leg is one tile, and beyond it a whole block. Going left:
//
//     tiles     0 1 2 3 4 5 6 7 | 8 9 10 11 12 13 14 15 | 16  17  18  19 |
//     legs      ------ 4 ------   --------- 3 ---------    2   1   0
//     walkers                                                     ^^  ^^
//
// Leg 0 is the inner walker's own tile, so only the outer one takes it. A lone walker has no such
// leg.
#pragma once

#include "cuda/path/chunked/depot.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

struct Leg {
  int first, tiles;
  bool is_block;
};

template <Way kWay>
class Route {
 public:
  /// For the party that starts at tile `first`, in a sequence of `tiles`.
  CW_DEVICE Route(int first, int tiles) : first_(first), tiles_(tiles) {}

  CW_DEVICE int tile_legs() const {
    const int inside = first_ % kBlockTiles;
    return kLeft ? inside + kWalkers - 1 : smaller(kBlockTiles - inside, tiles_ - first_) - 1;
  }

  CW_DEVICE int legs() const {
    const int block = first_ / kBlockTiles;
    return tile_legs() + (kLeft ? block : (tiles_ - 1) / kBlockTiles - block);
  }

  CW_DEVICE Leg leg(int l) const {
    if (l < tile_legs()) return {kLeft ? first_ + kWalkers - 2 - l : first_ + 1 + l, 1, false};
    const int away = l - tile_legs() + 1;
    const int first = kBlockTiles * (first_ / kBlockTiles + (kLeft ? -away : away));
    return {first, smaller(kBlockTiles, tiles_ - first), true};
  }

  /// The first leg of one of the party's tiles.
  CW_DEVICE static int first_leg(int walker) { return kLeft ? kWalkers - 1 - walker : walker; }

 private:
  static constexpr bool kLeft = kWay == Way::left;

  int first_, tiles_;
};

}  // namespace chunkwise::kernels::path::CW_RUNG
