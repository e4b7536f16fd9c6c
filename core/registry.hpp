// Calls an operator by its name, with tensors by theirs. The Python binding and the harness do.
//
// It is a header only, so that core links neither the reference nor the kernels. Whoever includes
// it links both.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "chunkwise/cuda.hpp"
#include "chunkwise/reference.hpp"
#include "core/declaration.hpp"
#include "core/entry.hpp"

namespace chunkwise::core {

/// The named views and the settings, in an operator's own struct.
template <class Args>
Args args_of(const Call& call) {
  const auto& [schema, members] = declaration_of<Args>();
  Args args;
  for (const auto& [name, view] : call.views) {
    const auto spec = std::ranges::find(schema.tensors, name, &TensorSpec::name);
    if (spec != schema.tensors.end()) members[spec - schema.tensors.begin()].set(args, view);
  }
  copy_settings(call.settings, args);
  return args;
}

/// The library's functions for an operator with a plan and two passes.
template <class Args>
struct Functions {
  static void run_reference(const Call& call, Pass pass, const reference::Options& options) {
    if (pass == Pass::forward) {
      reference::forward(args_of<Args>(call), options);
    } else {
      reference::backward(args_of<Args>(call), options);
    }
  }

  static cuda::Plan plan_cuda(const Call& call, const cuda::Options& options) {
    return cuda::plan(args_of<Args>(call), options);
  }

  static void run_cuda(const Call& call, Pass pass, const cuda::Resources& resources,
                       const cuda::Options& options) {
    if (pass == Pass::forward) {
      cuda::forward(args_of<Args>(call), resources, options);
    } else {
      cuda::backward(args_of<Args>(call), resources, options);
    }
  }
};

/// The same for a decode step, which has one kernel and a forward pass only.
template <class Args>
  requires requires(Args args) { reference::decode(args); }
struct Functions<Args> {
  static void check_forward(Pass pass) {
    if (pass != Pass::forward) refuse("pass", "forward, as a decode step has no other", "backward");
  }

  static void run_reference(const Call& call, Pass pass, const reference::Options& options) {
    check_forward(pass);
    reference::decode(args_of<Args>(call), options);
  }

  static cuda::Plan plan_cuda(const Call& call, const cuda::Options& /*options*/) {
    return {.rung = cuda::Rung::recurrent,
            .kernel = "the decode step in float32",
            .forward_workspace = cuda::decode_workspace(args_of<Args>(call)),
            .form = cuda::Form::recurrent};
  }

  static void run_cuda(const Call& call, Pass pass, const cuda::Resources& resources,
                       const cuda::Options& /*options*/) {
    check_forward(pass);
    cuda::decode(args_of<Args>(call), resources);
  }
};

/// Null unless the reference has chunk_states() for the operator.
template <class Args>
const Stages* stages_of() {
  if constexpr (requires(Args args, View states) { reference::chunk_states(args, states); }) {
    static const Stages stages = [] {
      Stages found{};
      found.reference_states = [](const Call& call, const View& states,
                                  const reference::Options& options) {
        reference::chunk_states(args_of<Args>(call), states, options);
      };
      if constexpr (requires(Args args, WyFactors wy) { reference::wy_factors(args, wy); }) {
        found.reference_wy = [](const Call& call, const WyFactors& factors,
                                const reference::Options& options) {
          reference::wy_factors(args_of<Args>(call), factors, options);
        };
      }
      if constexpr (requires(Args args, WyFactors wy) { cuda::wy_factors(args, wy); }) {
        found.cuda_wy = [](const Call& call, const WyFactors& factors, void* stream) {
          cuda::wy_factors(args_of<Args>(call), factors, stream);
        };
      }
      return found;
    }();
    return &stages;
  }
  return nullptr;
}

/// An entry for each name that the operator has.
template <class Args>
std::vector<Entry> entries_of() {
  using F = Functions<Args>;
  std::vector<Entry> entries;
  for (const Schema& schema : variants_of(declaration_of<Args>().schema)) {
    entries.push_back({schema, F::run_reference, F::plan_cuda, F::run_cuda, stages_of<Args>()});
  }
  return entries;
}

/// Every operator, in the order of CHUNKWISE_CALLS.
inline std::span<const Entry> entries() {
  static const std::vector<Entry> table = [] {
    std::vector<Entry> all;
#define CHUNKWISE_ADD(Args) \
  for (const Entry& entry : entries_of<Args>()) all.push_back(entry);
    CHUNKWISE_CALLS(CHUNKWISE_ADD)
#undef CHUNKWISE_ADD
    return all;
  }();
  return table;
}

/// Throws std::invalid_argument, listing the known names, if there is no such operator.
inline const Entry& entry_named(std::string_view name) {
  std::string known;
  for (const Entry& entry : entries()) {
    if (entry.name == name) return entry;
    known.append(known.empty() ? "" : ", ").append(entry.name);
  }
  throw std::invalid_argument("op: expected one of " + known + "; got \"" + std::string(name) +
                              "\"");
}

/// The same for a call, in which has(name) says whether a tensor is present. With its gate, an
/// operator may go by another name: see Schema::name_with_gate.
inline const Entry& entry_for(std::string_view name,
                              const std::function<bool(const std::string&)>& has) {
  const Entry& named = entry_named(name);
  if (named.name_with_gate.empty()) return named;
  const Entry& gated = entry_named(named.name_with_gate);
  return has(gated.gate()->name) ? gated : named;
}

}  // namespace chunkwise::core
