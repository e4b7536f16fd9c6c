// Moves tiles between global and shared memory. Each rung has these names:
//
//     TileLoader       a token tensor, whose chunks it can load() and store()
//     fetch()          loads a run of bytes as it is
//     SerialProducer   loads and waits, for a block that is one warpgroup
//     is_producer()    whether this lane is one of a producer warp's kProducerLanes that load
//     report_loads()   a producer's arrival at the full barrier of the loads that it has started
//     is_storer()      whether this thread takes part in its warpgroup's stores
#pragma once

#ifdef CW_HOPPER
#include "cuda/io/hopper/copies.cuh"
#else
#include "cuda/io/portable/copies.cuh"
#endif
