// The primitives: every instruction that plain C++ cannot say. All the PTX of the library is in
// these five files, and tests/double has a twin of each that runs on the CPU.
#pragma once

#include "cuda/tile/ptx/atomics.cuh"
#include "cuda/tile/ptx/copies.cuh"
#include "cuda/tile/ptx/matrices.cuh"
#include "cuda/tile/ptx/numbers.cuh"
#include "cuda/tile/ptx/threads.cuh"
#include "cuda/tile/rung.cuh"
