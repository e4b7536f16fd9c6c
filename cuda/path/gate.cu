#include "cuda/path/gate.cuh"

#include "cuda/io/running_sums.cuh"

namespace chunkwise::kernels::path {
namespace {

struct FromStart {
  static constexpr bool kBackwards = false;

  Tokens g;
  GateSums sums;
  double factor;

  CW_DEVICE GateSum get(const Position& at) const { return GateSum::of(factor * at.get(g)); }

  CW_DEVICE void set(const Position& at, const GateSum& /*without*/, const GateSum& with) const {
    sums.at(at.batch, at.token, at.head) = with;
  }
};

struct ToEnd {
  static constexpr bool kBackwards = true;

  Tokens g, cache;

  CW_DEVICE double get(const Position& at) const { return at.get(g); }

  CW_DEVICE void set(const Position& at, double without, double /*with*/) const {
    at.set(cache, 0, static_cast<float>(without));
  }
};

}  // namespace

void GateSums::find(const Call& call, void* stream) const {
  if (!data) return;
  const FromStart terms{call.g, *this, call.shape.scale * std::numbers::log2e};
  find_running_sums(terms, call.sequences, heads, stream);
}

void write_gate_cache(const Call& call, void* stream) {
  if (!call.g_cache.data) return;
  find_running_sums(ToEnd{call.g, call.g_cache}, call.sequences, call.shape.HV, stream);
}

}  // namespace chunkwise::kernels::path
