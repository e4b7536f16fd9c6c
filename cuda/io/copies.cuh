// Moves tiles between global and shared memory. Each rung has these names:
//
//     TileLoader         a token tensor, whose chunks load() and store()
//     fetch()          loads a run of bytes as it is
//     SerialProducer           the loads of a block that is one warpgroup
//     is_producer()      whether this lane of a feeding warp is one of the kProducerLanes that load
//     report_loads()   a producer's arrival at the barrier of the loads that it has started
//     is_storer()      whether this thread takes part in its warpgroup's stores
#pragma once

#ifdef CW_HOPPER
#include "cuda/io/hopper/copies.cuh"
#else
#include "cuda/io/portable/copies.cuh"
#endif
