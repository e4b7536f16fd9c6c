#include "harness/callback/summary.hpp"

#include <algorithm>
#include <array>

#include "harness/support/text.hpp"

namespace chunkwise::harness {
namespace {

using verify::Outcome, verify::Status;
using Names = std::vector<std::string>;

/// Such as "9 checks: a, b, c, d, e and 4 more".
std::string counted(Names checks) {
  constexpr std::size_t kShown = 5;
  const std::size_t count = checks.size();
  if (count > kShown + 1) {
    checks.resize(kShown);
    checks.push_back(concat(count - kShown, " more"));
  }
  return concat(count, count == 1 ? " check: " : " checks: ", listed(checks));
}

std::string failures(const Outcome& outcome, Status status, std::string_view heading) {
  std::string text;
  for (const verify::Cause& cause : outcome.causes) {
    if (cause.status != status) continue;
    text += concat(heading, ": ", cause.reason, "\n  ", counted(cause.checks), "\n", cause.text);
  }
  return text;
}

std::string by_reason(const Outcome& outcome, Status status, std::string_view heading) {
  std::map<std::string, Names> groups;
  for (const verify::Check& check : outcome.checks) {
    if (check.status == status) groups[check.reason].push_back(check.name);
  }
  std::string text;
  for (const auto& [reason, checks] : groups) {
    text += concat(heading, reason.empty() ? "" : ": ", reason, "\n  ", counted(checks), "\n");
  }
  return text;
}

std::string untested_tensors(const Outcome& outcome) {
  std::map<std::string, Names> groups;
  for (const auto& [tensor, reason] : outcome.untested) groups[reason].push_back(tensor);
  std::string text;
  for (const auto& [reason, tensors] : groups) {
    text += concat("never tested: ", listed(tensors), ", because ", defused(reason), "\n");
  }
  return text;
}

std::string counts(const Outcome& outcome) {
  const auto count = [&](Status status) {
    return std::ranges::count(outcome.checks, status, &verify::Check::status);
  };
  const auto wrong = count(Status::wrong);
  const auto errors = count(Status::error);
  const auto contract = count(Status::contract);
  std::string text = concat(wrong + errors + contract, " failed");
  if (!outcome.causes.empty()) {
    text += concat(" (", wrong, " wrong, ", errors, " by an error, ", contract, " by contract)");
  }
  return concat(text, ", ", outcome.passed, " passed, ", outcome.declined, " declined, ",
                outcome.ill_conditioned, " too ill-conditioned to judge and ",
                count(Status::untested), " not run, of ", outcome.checks.size(), " checks");
}

}  // namespace

std::string summary_of(std::string_view op, const Outcome& outcome) {
  return concat(
      failures(outcome, Status::wrong, "WRONG"), failures(outcome, Status::error, "ERROR"),
      failures(outcome, Status::contract, "CONTRACT"), by_reason(outcome, Status::passed, "passed"),
      by_reason(outcome, Status::ill_conditioned, "ill-conditioned"),
      by_reason(outcome, Status::declined, "declined"),
      by_reason(outcome, Status::untested, "not run"), untested_tensors(outcome), op, ": ",
      counts(outcome), "\n");
}

}  // namespace chunkwise::harness

std::string_view chunkwise::verify::name_of(Status status) {
  constexpr std::array kNames{"passed",          "wrong",    "error",   "contract",
                              "ill_conditioned", "declined", "untested"};
  return kNames.at(static_cast<std::size_t>(status));
}
