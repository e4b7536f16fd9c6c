# The operators on the CPU: a folder for each, and beside them what they share.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(chunkwise_reference STATIC ${sources})
target_link_libraries(chunkwise_reference
  PUBLIC chunkwise_core
  PRIVATE $<BUILD_INTERFACE:chunkwise::eigen> Threads::Threads)
set_target_properties(chunkwise_reference PROPERTIES POSITION_INDEPENDENT_CODE ON)
