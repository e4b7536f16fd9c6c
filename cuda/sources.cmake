# The kernels' sources, relative to cuda/. A file's folder says how it is compiled, so a new file
# needs no entry here. The host double in tests/ compiles the same lists.
set(host_sources runtime/dispatch.cpp runtime/entry.cpp runtime/names.cpp runtime/offsets.cpp)

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_LIST_DIR}
     ${CMAKE_CURRENT_LIST_DIR}/*.cu)

# For every GPU from sm_80 on: all but the folders named hopper.
set(portable_sources ${kernel_sources})
list(FILTER portable_sources EXCLUDE REGEX "/hopper/")

# For sm_90a alone, with CW_HOPPER defined. So the folders named chunked and parallel are compiled
# twice, once for each tensor-core rung: see tile/rung.cuh.
set(hopper_sources ${kernel_sources})
list(FILTER hopper_sources INCLUDE REGEX "(^|/)(hopper|chunked|parallel)/")
