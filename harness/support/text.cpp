#include "harness/support/text.hpp"

#include <algorithm>
#include <bit>
#include <iomanip>

namespace chunkwise::harness {

std::string bracketed(const std::vector<std::int64_t>& numbers) {
  std::string text;
  for (const std::int64_t number : numbers) text += concat(text.empty() ? "" : ", ", number);
  return "[" + text + "]";
}

std::string listed(const std::vector<std::string>& items, std::string_view conjunction) {
  std::string text;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text += i + 1 < items.size() ? ", " : concat(" ", conjunction, " ");
    text += items[i];
  }
  return text;
}

std::string scientific(double x) { return concat(std::scientific, std::setprecision(1), x); }

std::string fixed(double x, int decimals) {
  return concat(std::fixed, std::setprecision(decimals), x);
}

std::string printable(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  std::string safe(text.substr(0, kLongest));
  std::ranges::replace_if(safe, [](char c) { return c < ' ' || c > '~'; }, '?');
  return text.size() > kLongest ? safe + "..." : safe;
}

std::string defused(std::string text) {
  int continuations = 0;  // The bytes that the UTF-8 character at hand still needs.
  unsigned char previous = 0;
  for (char& c : text) {
    const auto byte = static_cast<unsigned char>(c);
    // 0x80 to 0x9f are controls too, whether bare or encoded after 0xc2.
    const bool is_high_control =
        byte >= 0x80 && byte <= 0x9f && (continuations == 0 || previous == 0xc2);
    if (byte < ' ' || byte == 0x7f || is_high_control) c = '?';
    continuations = byte >= 0x80 && byte < 0xc0 ? std::max(continuations - 1, 0)
                                                : std::max(std::countl_one(byte) - 1, 0);
    previous = byte;
  }
  return text;
}

std::string tabulate(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      text.append(row[i]).append(widths[i] + 2 - row[i].size(), ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1).push_back('\n');
  }
  return text;
}

}  // namespace chunkwise::harness
