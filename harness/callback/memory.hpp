// A case laid out for someone else's kernel, with NaN around every tensor and in every result. A
// stray or stale read then shows in the results, and a stray write is noticed.
#pragma once

#include <stdexcept>

#include "chunkwise/verify.hpp"
#include "harness/cases/case.hpp"

namespace chunkwise::harness {

/// The kernel did something wrong that its results need not show. The message's first line says
/// what, and any further lines are details, such as a traceback.
struct Misbehaved : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Memory {
 public:
  /// With `gaps`, each input that has tokens is a slice of a wider buffer.
  explicit Memory(const Case& shaped_like, bool gaps = false);

  /// Loads a case of the same shapes and types, and returns it with the kernel's results. Every
  /// call has the same addresses. Throws verify::Declined or Misbehaved.
  Case run(const verify::Kernel& kernel, Case c);

 private:
  struct Region {
    Tensor buffer;
    View view;  ///< The tensor, inside the buffer.
  };

  ByName<Region> regions_;
};

/// One call, in memory of its own.
inline Case run(const verify::Kernel& kernel, const Case& c) { return Memory(c).run(kernel, c); }

}  // namespace chunkwise::harness
