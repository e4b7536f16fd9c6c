#include "harness/diagnosis/plot.hpp"

#include <algorithm>
#include <cmath>

#include "harness/diagnosis/pixels.hpp"
#include "harness/support/text.hpp"

namespace chunkwise::harness {
namespace {

constexpr std::int64_t kMostPlotColumns = 80;
constexpr int kDecades = 5;
constexpr std::string_view kIndent = "          ";  // As wide as a label on the left.

char mark_of(const Pixel& pixel) {
  if (std::isinf(pixel.error)) return '!';
  return pixel.excess > 1 ? '#' : '.';
}

/// The exponent of the largest power of ten that a finite error reaches.
int top_decade(const Pixels& picture) {
  double largest = 0;
  for (const Pixel& pixel : picture.pixels) {
    if (std::isfinite(pixel.error)) largest = std::max(largest, pixel.error);
  }
  return largest > 0 ? static_cast<int>(std::floor(std::log10(largest))) : 0;
}

/// The axis, with a tick and a number at chunk edges, as many as there is room for.
std::string axis(const Pixels& picture, std::int64_t chunk_size) {
  constexpr std::int64_t kColumnsForANumber = 8;
  std::int64_t step = chunk_size;
  while (step < kColumnsForANumber * picture.positions_each) step *= 2;
  std::string line(picture.columns, '-');
  std::string numbers;
  for (std::int64_t token = 0; token / picture.positions_each < picture.columns; token += step) {
    const std::int64_t column = token / picture.positions_each;
    line[column] = '+';
    numbers.resize(column, ' ');
    numbers += concat(token);
  }
  return concat(kIndent, line, "\n", kIndent, numbers, "\n");
}

}  // namespace

std::string plot(const Finding& finding, std::int64_t chunk_size) {
  const Pixels picture(finding.map, kMostPlotColumns, /*most_lines=*/1);
  std::string text = concat("  error of ", finding.name, " against token, ", picture.positions_each,
                            " to a column ('#' wrong, '.' right, '!' not finite):\n");
  const int top = top_decade(picture);
  for (int decade = top; decade > top - kDecades; --decade) {
    const double height = std::pow(10.0, decade);
    const bool is_lowest = decade == top - kDecades + 1;
    std::string line = concat("  ", scientific(height), "|");
    for (const Pixel& pixel : picture.pixels) {
      line += pixel.error >= height || is_lowest ? mark_of(pixel) : ' ';
    }
    text += line.erase(line.find_last_not_of(' ') + 1) + "\n";
  }
  return text + axis(picture, chunk_size);
}

}  // namespace chunkwise::harness
