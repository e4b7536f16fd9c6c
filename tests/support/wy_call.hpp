// A call of the WY step on the GPU, with NaN all around its inputs and its factors.
#pragma once

#include <cstdint>
#include <vector>

#include "chunkwise/wy.hpp"
#include "tests/support/claim.hpp"
#include "tests/support/staged.hpp"

namespace chunkwise::tests {

/// The operators that have a WY step.
std::vector<const Operator*> wy_operators();

class WyCall {
 public:
  /// Stages the inputs of `c`, and room for all three factors in the type `dtype`.
  WyCall(const Case& c, std::int64_t chunk_size, DType dtype, Layout layout = Layout::dense);

  /// The arguments, open for a test to tamper with.
  Call& call() { return inputs_.call(); }
  WyFactors& factors() { return factors_; }

  /// The factors start as NaN. This is for a test that expects the call to write NaN.
  void zero_factors();

  void launch();

  /// "t", "w" and "u" as they now are. Throws std::runtime_error if anything else was written.
  Tensors collect() const;

  /// That launching gives the float64 reference's factors, within the least tolerance of their type
  /// and with zeros exactly where it has them, and leaves the room of an absent factor alone.
  Claim is_right();

 private:
  Case case_;
  Layout layout_;
  gpu::Stream stream_ = gpu::make_stream();
  Staged inputs_;
  ByName<Staged> rooms_;
  WyFactors factors_;
};

}  // namespace chunkwise::tests
