// How far a case's truth moves when its inputs move by one rounding. That is the conditioning of
// the problem itself, whichever algorithm computes it.
#pragma once

#include "harness/cases/case.hpp"

namespace chunkwise::harness {

/// A result has blown up if its error is larger than kBlownUp, and kSensitivityMargin times as
/// large as the truth moves.
inline constexpr double kBlownUp = 3;
inline constexpr double kSensitivityMargin = 10;

/// The case with its vectors moved by about one rounding, so that every later rounding differs.
Case nearby(Case c, DType precision, int draw);

}  // namespace chunkwise::harness
