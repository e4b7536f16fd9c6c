// What the three attention kernels share. A block stays resident and takes one party of tiles after
// another, the longest routes first. A warpgroup walks each tile, and a producer sends them:
//
//     forward    own tiles, own logits, then each leg and its matrix from the nearest on
//     backward   own tiles, the matrices, then each matrix and its leg from the farthest on,
//                own logits
#pragma once

#include "cuda/path/chunked/pipe.cuh"
#include "cuda/path/chunked/route.cuh"

namespace chunkwise::kernels::path::CW_RUNG {

template <Way kWay, int kWidth>
struct Walk {
  static constexpr int kThreads = kWalkers * kGroup + (kHopper ? kGroup : kWarp);
  static constexpr int kBlocksPerSm = kHopper || kWidth == 2 ? 1 : 2;
  static constexpr bool kQueries = kWay == Way::left;

  Depot depot;
  TileLoader own_values, other_values;  ///< do goes with the queries, and v with the keys.

  constexpr int heads() const { return kQueries ? depot.query_heads() : depot.key_heads; }

  /// A query head meets one key head, and a key head its whole group.
  CW_DEVICE int other_heads() const { return kQueries ? 1 : depot.group; }
  CW_DEVICE int key_head(const Spot& at) const {
    return kQueries ? at.head / depot.group : at.head;
  }
  CW_DEVICE int query_head(const Spot& at, int i) const {
    return kQueries ? at.head : at.head * depot.group + i;
  }

  /// Runs the block. A walker calls f(reader, its party, their route) for each task.
  template <class T, class Pipe, class Function>
  CW_DEVICE void walk(Pipe& pipe, const Function& f) const {
    if (thread_index() == 0) pipe.init();
    sync_block();
    if (group_index() == kWalkers) {
      if constexpr (kHopper) set_registers<Walk, 40>();
      if (warp_role() == 0 && is_producer()) produce(Writer(pipe));
    } else {
      if constexpr (kHopper) set_registers<Walk, 232>();
      Reader<T, Pipe> reader(pipe);
      reader.for_each_work([&](const Spot& party) {
        f(reader, party, Route<kWay>(shuffle(party.tile, 0), shuffle(party.strip.tiles, 0)));
      });
    }
  }

  /// The matrix of a leg, or its gradient.
  template <class Matrices>
  CW_DEVICE auto matrix_of(const Matrices& of_tiles, const Matrices& of_blocks, const Spot& party,
                           const Leg& leg) const {
    const Strip& strip = party.strip;
    return leg.is_block ? of_blocks.at(key_head(party), strip.first_block + leg.first / kBlockTiles)
                        : of_tiles.at(key_head(party), strip.first_tile + leg.first);
  }

  CW_DEVICE unsigned next_ticket() const {
    const unsigned ticket =
        is_first_producer() ? fetch_and_increment(depot.tickets + int{kQueries}) : 0;
    return kProducerLanes == 1 ? ticket : shuffle(ticket, 0);
  }

  template <class Writer>
  CW_DEVICE void produce(Writer writer) const {
    const unsigned tasks = depot.tiles / kWalkers * heads();
    for (unsigned ticket = 0; (ticket = next_ticket()) < tasks;) {
      const int work = static_cast<int>(kQueries ? tasks - 1 - ticket : ticket);
      const Spot party =
          Spot::of_tile(depot.sequences, kWalkers * (work / heads()), work % heads());
      if (!party.exists()) continue;
      writer.announce(party);
      send_work(writer, party);
    }
    writer.announce({.strip = {}, .tile = -1, .head = 0});
    if constexpr (!kHopper) wait_for_pieces();  // The warp may now end.
  }

  template <class Writer>
  CW_DEVICE void send_work(Writer& writer, const Spot& party) const {
    const Route<kWay> route(party.tile, party.strip.tiles);
    const int last = route.legs() - 1;
    const auto send_matrix = [&](int l) {
      writer.send(matrix_of(depot.tile_matrices, depot.block_matrices, party, route.leg(l)),
                  kWidth * kWidth);
    };

    const Shelf& own = (kQueries ? depot.queries : depot.keys).of_tile;
    for (int i = 0; i < kWalkers; ++i) {
      writer.send(own.at(party.head, party.number() + i), kWidth,
                  depot.backward ? &own_values : nullptr, party.strip.rows(party.tile + i),
                  party.head);
    }
    if (!depot.backward) send_logits(writer, party);
    for (int l = 0; l <= last; ++l) {
      if (!depot.backward) send_leg(writer, party, route.leg(l));
      if (l < last) send_matrix(l);
    }
    if (!depot.backward) return;
    for (int l = last; l >= 0; --l) {
      if (l < last) send_matrix(l);
      send_leg(writer, party, route.leg(l));
    }
    send_logits(writer, party);
  }

  template <class Writer>
  CW_DEVICE void send_leg(Writer& writer, const Spot& party, const Leg& leg) const {
    const Frames& frames = kQueries ? depot.keys : depot.queries;
    const Shelf& others = leg.is_block ? frames.of_block : frames.of_tile;
    for (int tile = leg.first; tile < leg.first + leg.tiles; ++tile) {
      for (int i = 0; i < other_heads(); ++i) {
        const int head = kQueries ? key_head(party) : query_head(party, i);
        send_other(writer, others.at(head, party.strip.first_tile + tile), kWidth, party, tile, i);
      }
    }
  }

  /// A tile meets itself through logits that are ready made, which come in place of its vectors.
  template <class Writer>
  CW_DEVICE void send_logits(Writer& writer, const Spot& party) const {
    for (int i = 0; i < other_heads(); ++i) {
      for (int walker = 0; walker < kWalkers; ++walker) {
        const Piece* const logits = depot.logits.at(query_head(party, i), party.number() + walker);
        send_other(writer, logits, 1, party, party.tile + walker, i);
      }
    }
  }

  template <class Writer>
  CW_DEVICE void send_other(Writer& writer, const Piece* images, int count, const Spot& party,
                            int tile, int i) const {
    const auto& notes = depot.template notes_met<kWay>();
    writer.send(images, count, &other_values, party.strip.rows(tile),
                kQueries ? key_head(party) : query_head(party, i),
                notes.at(query_head(party, i), party.strip.first_tile + tile));
  }
};

}  // namespace chunkwise::kernels::path::CW_RUNG
