/// @file
/// The list of settings: the arguments of a call that are not tensors.
#pragma once

#include <optional>

/// Expands X(Type, name, default, help) for each setting.
///
/// An operator has a setting if its argument struct has a member of that name. Case files, the
/// command line, verify::Call and Python all take their settings from this list.
#define CHUNKWISE_SETTINGS(X)                                               \
  X(std::optional<double>, scale, std::nullopt, "By default K^-1/2")        \
  X(bool, use_qk_l2norm, false, "The delta rule normalizes q and k itself") \
  X(bool, use_norm, true, "Based divides o by z, unless this is =false")    \
  X(bool, state_v_first, false, "The states are [V, K]")
