cmake_minimum_required(VERSION 3.22)
project(
  chunkwise
  VERSION 0.2.0
  DESCRIPTION "Linear attention: a readable reference, fast CUDA kernels, and a checker"
  LANGUAGES CXX)

option(CHUNKWISE_VERIFY "Build chunkwise::verify, to test your kernel" ${PROJECT_IS_TOP_LEVEL})
option(CHUNKWISE_PROGRAM "Build the chunkwise program" ${PROJECT_IS_TOP_LEVEL})
option(CHUNKWISE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(CHUNKWISE_BENCH "Build the benchmark" ${PROJECT_IS_TOP_LEVEL})
option(CHUNKWISE_INSTALL "Let cmake --install install chunkwise" ${PROJECT_IS_TOP_LEVEL})
option(CHUNKWISE_WERROR "Treat compiler warnings and serialized wgmma as errors" OFF)

if(CHUNKWISE_PROGRAM OR CHUNKWISE_TESTS OR CHUNKWISE_BENCH)
  set(CHUNKWISE_VERIFY ON) # They are built on the same harness.
endif()

include(cmake/Toolchain.cmake) # Also defines the option CHUNKWISE_CUDA.
include(cmake/Dependencies.cmake)
include(cmake/Unity.cmake)

# The library. Dependencies point one way: reference/ and cuda/ know core/, and not each other.
add_subdirectory(core)
add_subdirectory(reference)
add_subdirectory(cuda)

add_library(chunkwise INTERFACE)
add_library(chunkwise::chunkwise ALIAS chunkwise)
target_link_libraries(chunkwise INTERFACE chunkwise_core chunkwise_reference chunkwise_cuda)
target_compile_features(chunkwise INTERFACE cxx_std_20)

# What is built on it.
if(CHUNKWISE_VERIFY)
  add_subdirectory(harness)
endif()
if(CHUNKWISE_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(exercises)
endif()
if(CHUNKWISE_BENCH)
  add_subdirectory(bench)
endif()
if(CHUNKWISE_INSTALL)
  include(cmake/Install.cmake)
endif()
if(SKBUILD_PROJECT_NAME STREQUAL "chunkwise") # pip is building the Python package.
  add_subdirectory(python)
endif()
