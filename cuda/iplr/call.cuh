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

/// How a sweep goes.
struct Direction {
  Order order;
  bool solves;
  float scale;

  constexpr bool backwards() const { return order == Order::backwards; }
  constexpr float out_scale() const { return order == Order::forwards ? scale : 1; }
  constexpr float value_scale() const { return backwards() ? scale : 1; }
};

/// The tensors of one sweep, by their roles. One that solves may go without `out`, or without `u`.
struct Roles {
  Tokens query, key, value, a, b, u, out;
  States start, finish;
  Direction direction;
};

/// (I1), (I2)
inline Roles output_sweep(const Call& c) {
  return {c.q, c.k, c.v, c.a, c.b, {}, c.o, c.h0, c.ht, {Order::forwards, true, c.scale()}};
}

/// The backward pass first finds U again, and then its gradient Z, with dv. (I4), (I8), (I9)
inline std::array<Roles, 2> solving_sweeps(const Call& c, const Tokens& U, const Tokens& Z) {
  return {
      {{{}, c.k, c.v, c.a, c.b, U, {}, c.h0, {}, {Order::forwards, true, c.scale()}},
       {c.k, c.q, c.d_o, c.b, c.a, Z, c.dv, c.dht, c.dh0, {Order::backwards, true, c.scale()}}}};
}

/// The other four gradients read the same two states, transposed. (I11), (I12)
inline std::array<Roles, 4> reading_sweeps(const Call& c, const Tokens& U, const Tokens& Z) {
  const States S = c.h0.transposed();
  const States E = c.dht.transposed();
  return {{{c.d_o, c.v, c.k, {}, U, c.b, c.dq, S, {}, {Order::forwards, false, c.scale()}},
           {Z, c.v, c.k, {}, U, c.b, c.da, S, {}, {Order::lagging, false, c.scale()}},
           {c.v, c.d_o, c.q, {}, Z, c.a, c.dk, E, {}, {Order::backwards, false, c.scale()}},
           {U, c.d_o, c.q, {}, Z, c.a, c.db, E, {}, {Order::backwards, false, c.scale()}}}};
}

Kernels<Call> recurrent_kernels();

/// Their forward pass, if the call is_step().
Launches step(const Call& call);

namespace portable {
Kernels<Call> chunked_kernels();
}

namespace hopper {
Kernels<Call> chunked_kernels();
}

}  // namespace chunkwise::kernels::iplr
