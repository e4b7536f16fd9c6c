// An error map reduced to what a picture has room for.
#pragma once

#include <cstdint>
#include <vector>

#include "harness/judge/judge.hpp"

namespace chunkwise::harness {

/// The worst of some rows, in any batch item.
struct Pixel {
  double error = 0;
  double excess = 0;  ///< The error over the tolerance.
};

/// Positions across and heads down. A pixel spans a power of two of each, so that chunks line up.
struct Pixels {
  Pixels(const ErrorMap& map, std::int64_t most_columns, std::int64_t most_lines);

  const Pixel& at(std::int64_t line, std::int64_t column) const {
    return pixels[line * columns + column];
  }

  std::int64_t positions_each;
  std::int64_t heads_each;
  std::int64_t columns;
  std::int64_t lines;
  std::vector<Pixel> pixels;
};

}  // namespace chunkwise::harness
