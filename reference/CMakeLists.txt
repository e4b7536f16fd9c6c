# The operators on the CPU: a folder for each, and beside them what they share.
add_library(chunkwise_reference STATIC
  based/call.cpp
  based/chunked.cpp
  based/parallel.cpp
  based/recurrent.cpp
  delta_rule/call.cpp
  delta_rule/chunked.cpp
  delta_rule/recurrent.cpp
  iplr/call.cpp
  iplr/chunked.cpp
  iplr/recurrent.cpp
  options.cpp
  path/call.cpp
  path/chunked.cpp
  path/recurrent.cpp
  product.cpp
  retention/call.cpp
  retention/chunked.cpp
  retention/parallel.cpp
  retention/recurrent.cpp
  sequences.cpp
  threads.cpp)
target_link_libraries(chunkwise_reference
  PUBLIC chunkwise_core
  PRIVATE $<BUILD_INTERFACE:chunkwise::eigen> Threads::Threads)
set_target_properties(chunkwise_reference PROPERTIES POSITION_INDEPENDENT_CODE ON)
