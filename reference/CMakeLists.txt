# The operators on the CPU: a folder for each, and beside them what they share.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB calls CONFIGURE_DEPENDS */call.cpp) # Each uses its operator's namespace, so stays alone.
list(REMOVE_ITEM sources ${calls})
chunkwise_batch(sources reference 2)
add_library(chunkwise_reference STATIC ${sources} ${calls})
target_link_libraries(chunkwise_reference
  PUBLIC chunkwise_core
  PRIVATE $<BUILD_INTERFACE:chunkwise::eigen> Threads::Threads)
set_target_properties(chunkwise_reference PROPERTIES POSITION_INDEPENDENT_CODE ON)
