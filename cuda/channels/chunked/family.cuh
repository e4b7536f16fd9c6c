// The three shapes that call.cuh's recurrence takes. The kernels are templates on these.
#pragma once

#include "cuda/channels/call.cuh"
#include "cuda/sweep/sweep.cuh"
#include "cuda/tile/rung.cuh"

namespace chunkwise::kernels::channels::CW_RUNG {

inline constexpr int kQ = 0;  ///< Among the readers.
inline constexpr int kA = 1;

/// The readers are q and a. The writers are b, whose value is u, and then k, whose value is
/// v. Each family has those that it needs.
template <bool kHasU, bool kHasKV, int kTunedKeyTiles>
struct Family {
  static constexpr bool kSolves = kHasU;
  static constexpr bool kWritesValues = kHasKV;
  static constexpr int kReaders = kSolves ? 2 : 1;
  static constexpr int kWriters = int{kSolves} + int{kWritesValues};
  static constexpr int kVectors = kReaders + kWriters;

  /// A writer's place among all vectors. The readers come first.
  static constexpr int writer(int w) { return kReaders + w; }

  /// Whether a and b are multiples of k. If they are tensors of their own, a reads before the
  /// decay.
  static constexpr bool kIsDelta = kSolves && !kWritesValues;
  static constexpr bool kReadsBeforeDecay = kSolves && kWritesValues;

  static constexpr bool sees_own_decay(int reader) { return reader == kQ || !kReadsBeforeDecay; }

  /// The tiles of keys whose operands shared memory holds at once.
  static constexpr int kKeyTiles = kTunedKeyTiles;
};

using Gla = Family</*kHasU=*/false, /*kHasKV=*/true, 2>;
using Delta = Family</*kHasU=*/true, /*kHasKV=*/false, 2>;  ///< KDA and GDN-2.
using Dplr = Family</*kHasU=*/true, /*kHasKV=*/true, 1>;

/// Calls f.operator()<F>() for the rule's family.
template <class Function>
auto with_family(Rule rule, const Function& f) {
  if (rule == Rule::gla) return f.template operator()<Gla>();
  if (rule == Rule::dplr) return f.template operator()<Dplr>();
  return f.template operator()<Delta>();
}

/// How a sweep's block holds its part of the state. Each of its warpgroups has one tile of columns.
///
/// With more keys than the family is tuned for, it is paged: the state is in local memory, and the
/// operands are made again for one tile at a time. GLA needs no such form, since the rows of its
/// state do not mix, and several blocks can divide them.
template <class FamilyType, class Element, bool kIsPaged>
struct Layout : FamilyType {
  using T = Element;
  static constexpr bool kPaged = kIsPaged;
  static constexpr int kTilesAtOnce = kPaged ? 1 : FamilyType::kKeyTiles;
  static constexpr int kKeyTiles = kPaged ? 4 : FamilyType::kKeyTiles;
  static constexpr int kGroups = kHopper ? kTilesAtOnce : 1;
  static constexpr BlockShape kBlock{kKeyTiles, kGroups};
  static constexpr int kSlots = kGroups;  ///< The chunks that shared memory holds.
  static constexpr bool kPrepared = false;
  static constexpr bool kFed = false;
};

/// For a sweep whose chunks another kernel has prepared: see prepare.cu. It only carries the state,
/// and is fastest with one warpgroup on an SM.
template <class Element>
struct PreparedLayout : Layout<Delta, Element, /*kIsPaged=*/false> {
  static constexpr int kGroups = 1;
  static constexpr BlockShape kBlock{Delta::kKeyTiles, kGroups};
  static constexpr int kSlots = kHopper ? 2 : 1;
  static constexpr bool kPrepared = true;
  /// Whether a producer makes its copies: see hopper/fed.cuh.
  static constexpr bool kFed = kHopper;
};

/// Calls f.operator()<Layout>() for a call with keys of size K.
template <class Function>
auto with_layout(Rule rule, DType dtype, std::int64_t K, const Function& f) {
  return with_family(rule, [&]<class F>() {
    const auto in_type = [&]<class T>() {
      if constexpr (F::kSolves) {
        if (K > F::kKeyTiles * kTile) return f.template operator()<Layout<F, T, true>>();
      }
      return f.template operator()<Layout<F, T, false>>();
    };
    return dtype == DType::float16 ? in_type.template operator()<fp16>()
                                   : in_type.template operator()<bf16>();
  });
}

}  // namespace chunkwise::kernels::channels::CW_RUNG
