#include "harness/diagnosis/explanation.hpp"

#include <algorithm>
#include <cmath>

#include "harness/cases/parts.hpp"
#include "harness/diagnosis/conventions.hpp"
#include "harness/judge/sensitivity.hpp"
#include "harness/judge/truth.hpp"
#include "harness/support/text.hpp"

namespace chunkwise::harness {
namespace {

/// Most conventions that do not explain a case fail within so many tokens.
constexpr std::int64_t kOpeningTokens = 128;

/// A convention explains a result only if it shrinks an error this much. One that changes next to
/// nothing could otherwise tip a near miss into a pass.
constexpr double kImprovement = 2;

/// The key head of the worst row of the worst result.
std::int64_t worst_key_head(const Case& c, const Report& report) {
  const ErrorMap& map = report.worst().map;
  return map.rows.head_of(map.worst_row().value_or(0)) * sizes_of(c).H / map.rows.heads;
}

/// The first outputs of a case's longest sequence.
Case opening_of(const Case& c) {
  return take_first_outputs(take_longest_sequence(c), kOpeningTokens);
}

/// The factor by which `o` is nearest to its truth, or 1 if there is no `o`.
double gain_of(const Case& c) {
  if (!c.has("o")) return 1;
  const Case opening = opening_of(c);
  const Truth truth(opening);
  return dot(opening["o"], truth["o"]) / dot(truth["o"], truth["o"]);
}

/// Whether no result is further from its truth than any tolerance could allow.
bool is_near_truth(const Case& c) {
  const Truth truth(c);
  return std::ranges::all_of(results_of(c), [&](const TensorSpec& spec) {
    return truth.error_of(spec.name, c[spec.name]) <= kToleranceCap;
  });
}

/// Tests of one head that most false readings fail, from the cheapest up.
bool is_plausible(const Case& head, const JudgeOptions& options) {
  if (results_of(head).empty() || (head.has("o") && !is_near_truth(opening_of(head)))) return false;
  return is_near_truth(head) && judge(head, options).verdict() != Verdict::wrong;
}

double worst_row_error(const Finding& finding) {
  const std::optional row = finding.map.worst_row();
  return row ? finding.map.errors[*row] : 0;
}

/// Whether some result that failed has come much nearer to the truth.
bool improves(const Report& before, const Report& after) {
  return std::ranges::any_of(after.findings, [&](const Finding& now) {
    const Finding& was = before[now.name];
    const bool as_bad = was.error < kImprovement * now.error &&
                        worst_row_error(was) < kImprovement * worst_row_error(now);
    return was.verdict != Verdict::pass && now.verdict == Verdict::pass && !as_bad;
  });
}

bool forward_passes(const Case& c, const Report& report) {
  return std::ranges::all_of(report.findings, [&](const Finding& finding) {
    return finding.verdict == Verdict::pass || c.op->find(finding.name)->role != Role::output;
  });
}

/// Whether the forward results pass by less than the cap, under which they could fit by luck.
bool forward_passes_clearly(const Case& c, const Report& report) {
  return forward_passes(c, report) && std::ranges::all_of(report.findings, [&](const Finding& f) {
           return f.tolerance < kToleranceCap || c.op->find(f.name)->role != Role::output;
         });
}

Explanation in_full(const Convention& convention) {
  Explanation explanation{"the results match " + convention.words,
                          "the results match " + convention.name()};
  if (!convention.is_fitted) explanation.conventions = {convention.name()};
  return explanation;
}

Explanation for_forward_alone(const Convention& convention) {
  const auto sentence = [](const std::string& words) {
    return concat("the forward results match ", words, ", though the gradients still do not");
  };
  return {sentence(convention.words), sentence(convention.name())};
}

}  // namespace

std::optional<Explanation> explain_by_convention(const Case& c, const JudgeOptions& options,
                                                 const Report& report) {
  if (sequence_count(c) == 0) return std::nullopt;
  const std::int64_t head = worst_key_head(c, report);
  const bool forward_fails = !forward_passes(c, report);
  // On an ill-conditioned case, rounding may itself look like a factor.
  const double gain = report.verdict() == Verdict::wrong ? gain_of(take_key_head(c, head)) : 1;
  std::optional<Explanation> in_part;
  for (const Convention& convention : conventions_for(c, gain)) {
    Case other = c;
    for (const TensorSpec& stage : c.op->stage_tensors) other.tensors.erase(stage.name);
    convention.translate(other);
    const Case part = take_key_head(other, head);
    if (!is_plausible(forward_fails ? without(Pass::backward, part) : part, options)) continue;

    const Report after = judge(other, options);
    if (!improves(report, after)) continue;
    if (after.verdict() == Verdict::pass) return in_full(convention);
    if (!in_part && forward_fails && forward_passes_clearly(other, after)) {
      in_part = for_forward_alone(convention);
    }
  }
  return in_part;
}

std::optional<Explanation> explain_by_instability(const Case& c, const Report& report) {
  const auto has_blown_up = [](const Finding& f) {
    return f.verdict == Verdict::wrong && f.error > kBlownUp;
  };
  const auto first = std::ranges::find_if(report.findings, has_blown_up);
  if (!c.op->has_beta() || first == report.findings.end()) return std::nullopt;
  if (kMargin * first->sound_error <= kToleranceCap || std::isinf(first->sound_error)) {
    return std::nullopt;
  }
  const std::string general = "the results blow up, likely from rounding the triangular inverse";
  return Explanation{general + ": that is unstable on a long run of one key with beta near 2",
                     general};
}

std::optional<Explanation> explain_by_precision(const Case& c, const JudgeOptions& options,
                                                const Report& report) {
  const double error = report.worst().error;
  if (std::isnan(error) || error > kToleranceCap || sequence_count(c) == 0) return std::nullopt;
  const Case head = take_key_head(c, worst_key_head(c, report));
  const bool held_to_float64 =
      !options.precision && c[report.worst().name].dtype() == DType::float64;
  const DType judged_at =
      held_to_float64 ? DType::float64 : options.precision.value_or(working_precision(c));
  for (const DType precision : kFloatTypes) {
    if (least_tolerance(precision) <= least_tolerance(judged_at)) continue;
    const JudgeOptions coarser{precision, options.chunk_size};
    if (is_plausible(head, coarser) && judge(c, coarser).verdict() == Verdict::pass) {
      const std::string general =
          concat("the errors are those of ", name_of(precision),
                 precision == DType::float16 ? " or TF32" : "", " arithmetic");
      const std::string advice =
          concat("; if your kernel uses it, pass --precision ", name_of(precision));
      return Explanation{.words = general + advice, .general = general, .is_precision = true};
    }
  }
  return std::nullopt;
}

}  // namespace chunkwise::harness
