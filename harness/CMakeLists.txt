# The harness calls cuda:: and gpu::, and leaves it to each executable to say which they are: link
# chunkwise_harness, and after it chunkwise_cuda and chunkwise_gpu, or the tests' doubles of both.
file(GLOB sources CONFIGURE_DEPENDS callback/*.cpp cases/*.cpp conventions/*.cpp diagnosis/*.cpp
     files/*.cpp judge/*.cpp operators/*.cpp support/*.cpp)
# tests/fuzz links its own copies of the reader and of these, so they share no batch with the rest.
set(reader ${sources})
list(FILTER reader INCLUDE REGEX "/files/[^/]*$")
set(alone cases/case.cpp files/safetensors.cpp support/tensor.cpp support/text.cpp)
list(TRANSFORM alone PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(REMOVE_ITEM sources ${reader} ${alone})
list(REMOVE_ITEM reader ${alone})
chunkwise_batch(reader reader 1)
chunkwise_batch(sources harness 8)
add_library(chunkwise_harness STATIC ${sources} ${reader} ${alone} gpu/gpu_case.cpp)
target_link_libraries(
  chunkwise_harness
  PUBLIC chunkwise_reference chunkwise_core Threads::Threads
  PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# This much refuses the worst header well within a second. More would only lengthen the build.
set_source_files_properties(files/safetensors.cpp PROPERTIES COMPILE_OPTIONS -O1)

# The harness as its users see it: the headers of include/, and no others.
add_library(chunkwise_verify INTERFACE)
add_library(chunkwise::verify ALIAS chunkwise_verify)
target_include_directories(chunkwise_verify INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(chunkwise_verify INTERFACE cxx_std_20)
target_link_libraries(chunkwise_verify INTERFACE $<LINK_ONLY:chunkwise_harness>
                                                 $<LINK_ONLY:chunkwise_cuda>)

if(CHUNKWISE_CUDA)
  add_library(chunkwise_gpu STATIC gpu/cudart.cpp)
  target_link_libraries(chunkwise_gpu PRIVATE CUDA::cudart_static)
else()
  add_library(chunkwise_gpu STATIC gpu/none.cpp)
endif()
target_link_libraries(chunkwise_gpu PUBLIC chunkwise_core)

if(CHUNKWISE_PROGRAM)
  file(GLOB commands CONFIGURE_DEPENDS program/*.cpp)
  chunkwise_batch(commands commands 1)
  add_executable(chunkwise_program ${commands})
  set_target_properties(chunkwise_program PROPERTIES OUTPUT_NAME chunkwise)
  target_compile_definitions(chunkwise_program PRIVATE CHUNKWISE_VERSION="${PROJECT_VERSION}")
  target_compile_options(chunkwise_program PRIVATE -O0) # It too only parses and prints.
  target_link_libraries(chunkwise_program PRIVATE chunkwise_harness chunkwise_cuda chunkwise_gpu
                                                  CLI11::CLI11 nlohmann_json::nlohmann_json)
endif()
