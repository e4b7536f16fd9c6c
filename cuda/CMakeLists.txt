if(NOT CHUNKWISE_CUDA)
  add_library(chunkwise_cuda STATIC runtime/absent.cpp runtime/dispatch.cpp runtime/entry.cpp
                                    runtime/names.cpp)
  target_link_libraries(chunkwise_cuda PUBLIC chunkwise_core)
  return()
endif()

include(sources.cmake)
# Python cannot force a rung, so a package for sm_90 alone would never run the portable one.
if(SKBUILD_PROJECT_NAME STREQUAL "chunkwise" AND chunkwise_gpus STREQUAL "90")
  list(FILTER portable_sources EXCLUDE REGEX "(^|/)(portable|chunked|parallel)/")
  add_compile_definitions(CW_WITHOUT_PORTABLE)
  chunkwise_batch(portable_sources portable 4)
else()
  chunkwise_batch(portable_sources portable 8)
endif()
chunkwise_batch(hopper_sources hopper 5)
add_library(chunkwise_cuda STATIC ${host_sources} ${portable_sources} tile/runtime.cpp)
target_link_libraries(chunkwise_cuda PUBLIC chunkwise_core PRIVATE CUDA::cudart_static)
target_compile_options(chunkwise_cuda
                       PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${chunkwise_portable_flags}>")

option(CHUNKWISE_OPTIMIZE_PORTABLE "Optimize the kernels outside the hopper rung" ON)
if(NOT CHUNKWISE_OPTIMIZE_PORTABLE AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.9)
  # With max, dead branches stay, and ptxas refuses the sm_90 instructions in them.
  target_compile_options(chunkwise_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--Ofast-compile=mid>)
endif()

if(90 IN_LIST chunkwise_gpus)
  add_library(chunkwise_hopper OBJECT ${hopper_sources})
  target_link_libraries(chunkwise_hopper PRIVATE chunkwise_core)
  target_compile_options(chunkwise_hopper PRIVATE ${chunkwise_hopper_flags})
  target_sources(chunkwise_cuda PRIVATE $<TARGET_OBJECTS:chunkwise_hopper>)
else()
  target_compile_definitions(chunkwise_cuda PRIVATE CW_WITHOUT_HOPPER)
endif()

string(REPLACE ";" "," built_for "${chunkwise_gpus}")
string(REPLACE ptx 0 built_for ${built_for})
set_property(SOURCE tile/runtime.cpp PROPERTY COMPILE_DEFINITIONS CW_GPUS=${built_for})
