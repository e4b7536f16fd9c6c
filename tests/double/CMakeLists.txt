# The host double: the tile layer's primitives on the CPU. A target that links it finds this
# folder's cuda/tile/ before the real one.
add_library(chunkwise_tile_double STATIC copies.cpp fibers.cpp matrices.cpp runtime.cpp)
target_include_directories(chunkwise_tile_double BEFORE PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(chunkwise_tile_double PUBLIC chunkwise_core)
# Kernels read the same shared memory as several types.
target_compile_options(chunkwise_tile_double PUBLIC -fno-strict-aliasing -Wno-unknown-pragmas)
# Only a launch on a GPU reads a kernel's kBlocksPerSm.
target_compile_options(chunkwise_tile_double
                       PUBLIC $<$<CXX_COMPILER_ID:AppleClang,Clang>:-Wno-unused-const-variable>)

# chunkwise_on_double(<target> <source>...): CUDA sources, compiled as C++ on top of it.
function(chunkwise_on_double target)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  target_sources(${target} PRIVATE ${ARGN})
  target_include_directories(${target} BEFORE PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE chunkwise_tile_double PUBLIC chunkwise_core)
endfunction()

# The kernels' own source.
include(${PROJECT_SOURCE_DIR}/cuda/sources.cmake)
foreach(sources host_sources portable_sources hopper_sources)
  list(TRANSFORM ${sources} PREPEND ${PROJECT_SOURCE_DIR}/cuda/)
endforeach()
add_library(chunkwise_hopper_double OBJECT)
target_compile_definitions(chunkwise_hopper_double PRIVATE CW_HOPPER)
chunkwise_on_double(chunkwise_hopper_double ${hopper_sources})
add_library(chunkwise_cuda_double STATIC $<TARGET_OBJECTS:chunkwise_hopper_double>)
chunkwise_on_double(chunkwise_cuda_double ${host_sources} ${portable_sources})

# The tests that hold each primitive and its twin to the same answers.
foreach(rung portable hopper)
  set(executable chunkwise_tile_double_${rung}_tests)
  add_executable(${executable} ../platforms/double_runtime.cpp)
  target_link_libraries(${executable} PRIVATE chunkwise_test_main chunkwise_cuda_double)
  chunkwise_on_double(${executable} ../tile/scheduler_test.cu ../tile/tile_test.cu)
  add_test(NAME double/tile/${rung} COMMAND ${executable})
endforeach()
target_compile_definitions(chunkwise_tile_double_hopper_tests PRIVATE CW_HOPPER)
