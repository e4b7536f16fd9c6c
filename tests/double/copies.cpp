// Transaction barriers, and the copies that run on their own.
#include "cuda/tile/ptx/copies.cuh"

#include <bit>
#include <cstring>
#include <functional>
#include <map>
#include <stdexcept>
#include <utility>
#include <vector>

#include "cuda/tile/ptx/numbers.cuh"
#include "cuda/tile/runtime.hpp"

namespace chunkwise::tile {
namespace {

struct BarrierState {
  std::uint16_t parity : 1;
  std::uint16_t arrivals : 15;  ///< In every phase.
  std::int16_t missing;         ///< Arrivals still to come in this one.
  std::int32_t bytes;           ///< Bytes still to land.
};

void update(Barrier& barrier, int arrived, int bytes) {
  auto state = std::bit_cast<BarrierState>(barrier);
  state.missing -= arrived;
  state.bytes += bytes;
  if (state.missing < 0) host_double::fail("more arrivals than a barrier expects");
  if (state.missing == 0 && state.bytes == 0) {
    state.parity ^= 1;
    state.missing = state.arrivals;
  }
  barrier = std::bit_cast<Barrier>(state);
}

MapLayout layout_of(const TensorMap& map) {
  MapLayout layout{};
  std::memcpy(&layout, map.opaque, sizeof layout);
  return layout;
}

template <class T>
std::uint16_t rounded_sum(std::uint16_t a, std::uint16_t b) {
  return static_cast<std::uint16_t>(pack<T>(unpack<T>(a).first + unpack<T>(b).first, 0));
}

/// Calls f(place in the tile, place in the tensor or null) for each element of a box.
template <class Function>
void for_each_in_box(const TensorMap& map, const Coordinates& c, const Function& f) {
  const MapLayout layout = layout_of(map);
  for (int row = 0; row < kTile; ++row) {
    for (int column = 0; column < kTile; ++column) {
      const int at[] = {c.at[0] + column, c.at[1] + row, c.at[2], c.at[3], c.at[4]};
      std::uintptr_t address = layout.address;
      bool inside = true;
      for (int d = 0; d < 5; ++d) {
        inside = inside && at[d] >= 0 && std::cmp_less(at[d], layout.extents[d]);
        address += at[d] * (d == 0 ? 2 : layout.strides[d - 1]);
      }
      f(kTile * row + (column ^ row % 8 * 8),
        inside ? std::bit_cast<std::uint16_t*>(address) : nullptr);
    }
  }
}

void start_load(void* shared, int bytes, Barrier& full, std::function<void()> copy) {
  std::memset(shared, 0xff, bytes);
  host_double::defer([bytes, &full, copy = std::move(copy)] {
    copy();
    update(full, 0, -bytes);
  });
}

struct Stores {
  std::vector<std::function<void()>> started;
  std::size_t committed = 0;
};

Stores& own_stores() {
  static std::map<int, Stores> of_thread;
  return of_thread[thread_index()];
}

/// A piece that a thread has started to load.
struct PieceInFlight {
  void* to;
  const void* from;  ///< Null for zeros.
  std::size_t bytes;
};

using Pieces = std::vector<PieceInFlight>;

Pieces& own_pieces() {
  static std::map<int, Pieces> of_thread;
  return of_thread[thread_index()];
}

void wait(const Pieces& pieces) {
  for (const auto& [to, from, bytes] : pieces) {
    from ? std::memcpy(to, from, bytes) : std::memset(to, 0, bytes);
  }
}

void start_piece(const PieceInFlight& piece) {
  if (std::bit_cast<std::uintptr_t>(piece.from) % piece.bytes != 0) {
    host_double::fail("a piece is not aligned to its size");
  }
  std::memset(piece.to, 0xff, piece.bytes);
  own_pieces().push_back(piece);
}

}  // namespace

void load_piece(Piece& shared, const Piece* global, bool inside) {
  start_piece({&shared, inside ? global : nullptr, sizeof shared});
}

void load_piece_of_many(Piece& shared, const Piece* global, bool inside) {
  load_piece(shared, global, inside);
}

void load_piece_of_many(HalfPiece& shared, const HalfPiece* global, bool inside) {
  start_piece({&shared, inside ? global : nullptr, sizeof shared});
}

void wait_for_pieces() { wait(std::exchange(own_pieces(), {})); }

void arrive_after_pieces(Barrier& full) {
  host_double::defer([&full, pieces = std::exchange(own_pieces(), {})] {
    wait(pieces);
    arrive(full);
  });
}

void init_barrier(Barrier& barrier, int arrivals) {
  barrier = std::bit_cast<Barrier>(BarrierState{0, static_cast<std::uint16_t>(arrivals),
                                                static_cast<std::int16_t>(arrivals), 0});
}

void invalidate_barrier(Barrier& barrier) {
  if (std::bit_cast<BarrierState>(barrier).bytes != 0) {
    host_double::fail("it invalidates a barrier while a copy is on its way");
  }
  barrier = std::bit_cast<Barrier>(~std::uint64_t{0});
}

void arrive(Barrier& barrier) { update(barrier, 1, 0); }
void expect_bytes(Barrier& barrier, int bytes) { update(barrier, 0, bytes); }

void wait_phase(Barrier& barrier, int parity) {
  host_double::wait_until("a transaction barrier", [&] {
    return std::bit_cast<BarrierState>(barrier).parity != (parity & 1);
  });
}

void arrive_and_wait(Barrier& barrier) {
  const int parity = std::bit_cast<BarrierState>(barrier).parity;
  arrive(barrier);
  wait_phase(barrier, parity);
}

TensorMap make_tensor_map(const MapLayout& layout) {
  std::uint64_t low_bits = layout.address;
  for (const std::uint64_t stride : layout.strides) low_bits |= stride;
  if (low_bits % 16 != 0) throw std::runtime_error("a tensor map is not aligned to 16 bytes");
  TensorMap map{};
  static_assert(sizeof layout <= sizeof map.opaque);
  std::memcpy(map.opaque, &layout, sizeof layout);
  return map;
}

void load_box(void* tile, const TensorMap& map, const Coordinates& c, Barrier& full) {
  start_load(tile, sizeof(SharedTile<bf16>), full, [tile, &map, c] {
    for_each_in_box(map, c, [tile](int i, const std::uint16_t* element) {
      static_cast<std::uint16_t*>(tile)[i] = element ? *element : 0;
    });
  });
}

void store_box(const TensorMap& map, const Coordinates& c, const void* tile) {
  own_stores().started.emplace_back([tile, &map, c] {
    for_each_in_box(map, c, [tile](int i, std::uint16_t* element) {
      if (element) *element = static_cast<const std::uint16_t*>(tile)[i];
    });
  });
}

void add_box(const TensorMap& map, const Coordinates& c, const void* tile) {
  own_stores().started.emplace_back([tile, &map, c] {
    const auto sum = layout_of(map).is_float16 ? rounded_sum<fp16> : rounded_sum<bf16>;
    for_each_in_box(map, c, [&](int i, std::uint16_t* element) {
      if (element) *element = sum(*element, static_cast<const std::uint16_t*>(tile)[i]);
    });
  });
}

void load_bytes(void* shared, const void* global, int bytes, Barrier& full) {
  start_load(shared, bytes, full, [=] { std::memcpy(shared, global, bytes); });
}

void store_bytes(void* global, const void* shared, int bytes) {
  own_stores().started.emplace_back([=] { std::memcpy(global, shared, bytes); });
}

void commit_stores() { own_stores().committed = own_stores().started.size(); }

void wait_for_stores() {
  auto& [started, committed] = own_stores();
  for (std::size_t i = 0; i < committed; ++i) started[i]();
  started.erase(started.begin(), started.begin() + static_cast<std::ptrdiff_t>(committed));
  committed = 0;
}

}  // namespace chunkwise::tile

namespace chunkwise::host_double {

void check_no_copy_is_pending() {
  const bool stored = std::exchange(tile::own_stores(), {}).started.empty();
  const bool loaded = std::exchange(tile::own_pieces(), {}).empty();
  if (!stored || !loaded) fail("it ended before its copies were awaited");
}

}  // namespace chunkwise::host_double
