// Small tools for messages and reports.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace chunkwise::harness {

/// The parts, one after another, as a stream would print them.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// Such as "[2, 64, 16]".
std::string bracketed(const std::vector<std::int64_t>& numbers);

/// Such as "q, k and v".
std::string listed(const std::vector<std::string>& items, std::string_view conjunction = "and");

/// Such as "4.1e-03".
std::string scientific(double x);

/// Such as "0.412", for three decimals.
std::string fixed(double x, int decimals);

/// Text from a file, made safe for a terminal: short, and with '?' for all but printable ASCII.
std::string printable(std::string_view text);

/// A path or a message, made safe for a terminal: whole, and with '?' for each control character.
std::string defused(std::string text);

using Row = std::vector<std::string>;

/// The rows as lines, with their columns aligned.
std::string tabulate(const std::vector<Row>& rows);

}  // namespace chunkwise::harness
