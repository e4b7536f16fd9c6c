// A checked call of IPLR, and the sweeps that make up its passes. The labels are those of
// docs/iplr.md.
//
// Every sweep makes the same two writes for each token, and one read. Only the roles of the tensors
// change, and where the read falls:
//
//     forwards     u = S'a     S += key value' + b u'     out = scale S' query
//     lagging                  out = S' query             S += key value' + b u'
//     backwards    S += scale key value'     u = S'a     out = S' query     S += b u'
//
// A sweep that `solves` finds u. The others are given it, and are plain linear attention.
#pragma once

#include <array>
#include <cstdint>

#include "cuda/runtime/call.cuh"

namespace chunkwise::kernels::iplr {

/// IplrArgs as kernels see them.
struct Call : CommonCall {
  Tokens a, b, da, db;
};

enum class Order : std::uint8_t { forwards, lagging, backwards };

/// Which of those three a sweep is.
struct Direction {
  Order order;
  bool solves;
  float scale;

  constexpr bool backwards() const { return order == Order::backwards; }
  constexpr float out_scale() const { return order == Order::forwards ? scale : 1; }
  constexpr float value_scale() const { return backwards() ? scale : 1; }
};

/// What stands for each of those letters in one sweep. A sweep that solves may lack `out` or `u`.
struct SweepTensors {
  Tokens query, key, value, a, b, u, out;
  States start, finish;
  Direction direction;
};

/// (I1), (I2)
inline SweepTensors output_sweep(const Call& c) {
  const Direction forwards{.order = Order::forwards, .solves = true, .scale = c.scale()};
  return {c.q, c.k, c.v, c.a, c.b, {}, c.o, c.h0, c.ht, forwards};
}

/// The backward pass first finds U again, and then its gradient Z, with dv. (I4), (I8), (I9)
inline std::array<SweepTensors, 2> solving_sweeps(const Call& c, const Tokens& U, const Tokens& Z) {
  const auto going = [&](Order order) { return Direction{order, /*solves=*/true, c.scale()}; };
  return {{{{}, c.k, c.v, c.a, c.b, U, {}, c.h0, {}, going(Order::forwards)},
           {c.k, c.q, c.d_o, c.b, c.a, Z, c.dv, c.dht, c.dh0, going(Order::backwards)}}};
}

/// The other four gradients read the same two states, transposed. (I11), (I12)
inline std::array<SweepTensors, 4> reading_sweeps(const Call& c, const Tokens& U, const Tokens& Z) {
  const auto going = [&](Order order) { return Direction{order, /*solves=*/false, c.scale()}; };
  const States S = c.h0.transposed();
  const States E = c.dht.transposed();
  return {{{c.d_o, c.v, c.k, {}, U, c.b, c.dq, S, {}, going(Order::forwards)},
           {Z, c.v, c.k, {}, U, c.b, c.da, S, {}, going(Order::lagging)},
           {c.v, c.d_o, c.q, {}, Z, c.a, c.dk, E, {}, going(Order::backwards)},
           {U, c.d_o, c.q, {}, Z, c.a, c.db, E, {}, going(Order::backwards)}}};
}

Kernels<Call> recurrent_kernels(cuda::Form form);

/// The recurrent rung's forward pass, if the call is_step().
Launches step(const Call& call);

namespace portable {
Kernels<Call> kernels_in(cuda::Form form);
}

namespace hopper {
Kernels<Call> kernels_in(cuda::Form form);
}

}  // namespace chunkwise::kernels::iplr
