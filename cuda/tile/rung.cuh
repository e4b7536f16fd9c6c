// Which of the two tensor-core rungs a file is being compiled for.
//
//                  products                 copies                  a block
//     portable     mma.sync, at once        cp.async, by threads    one warpgroup, roles in turn
//     hopper       wgmma, in the background TMA                     warp specialization
//
// Both keep tiles alike, in registers and in shared memory. So the chunk arithmetic is written
// once, and compiled for each. All that depends on the rung goes in the namespace CW_RUNG, where
// the two copies cannot collide.
#pragma once

#ifdef CW_HOPPER
#define CW_RUNG hopper
#else
#define CW_RUNG portable
#endif

namespace chunkwise::tile::inline CW_RUNG {

#ifdef CW_HOPPER
inline constexpr bool kHopper = true;
#else
inline constexpr bool kHopper = false;
#endif

}  // namespace chunkwise::tile::inline CW_RUNG
