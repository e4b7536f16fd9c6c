// How far a case's truth moves when its inputs move by one rounding. That is the conditioning of
// the problem itself, whichever algorithm computes it.
#pragma once

#include "harness/judge/judge.hpp"

namespace chunkwise::harness {

/// Whether a result is an output whose error is several times its truth. A gradient does not count:
/// its truth may be tiny beside the terms that it is made of, as that of a forgotten `h0` is.
bool is_far_off(const Operator& op, const Finding& finding);

/// Such an output has blown up if its error is this many times as large as the truth moves.
inline constexpr double kSensitivityMargin = 10;

/// The case with its vectors moved by about one rounding, so that every later rounding differs.
Case nearby(Case c, DType precision, int draw);

}  // namespace chunkwise::harness
