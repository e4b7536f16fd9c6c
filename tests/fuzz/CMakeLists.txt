# The reader of case files, compiled again under the address and undefined-behaviour sanitizers.
include(CheckCXXSourceRuns)
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
set(CMAKE_REQUIRED_LINK_OPTIONS ${sanitizers})
check_cxx_source_runs("int main() {}" CHUNKWISE_SANITIZERS_RUN)
if(NOT CHUNKWISE_SANITIZERS_RUN)
  add_test(NAME fuzz COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED: the sanitizers do not run here")
  set_tests_properties(fuzz PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
  return()
endif()

set(harness ${PROJECT_SOURCE_DIR}/harness)
file(GLOB reader CONFIGURE_DEPENDS ${harness}/files/*.cpp)
add_executable(chunkwise_fuzz main.cpp ${reader} ${harness}/cases/case.cpp
                              ${harness}/support/tensor.cpp ${harness}/support/text.cpp)
target_compile_options(chunkwise_fuzz PRIVATE -O0 ${sanitizers})
target_compile_definitions(chunkwise_fuzz PRIVATE _GLIBCXX_ASSERTIONS)
target_link_options(chunkwise_fuzz PRIVATE ${sanitizers})
target_link_libraries(chunkwise_fuzz PRIVATE chunkwise_harness chunkwise_cuda
                                             nlohmann_json::nlohmann_json)
add_test(NAME fuzz COMMAND chunkwise_fuzz 1500)
