# Third-party libraries: the installed copy if there is one, and otherwise a pinned release.
include(FetchContent)

if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW) # Files from an archive get the time of their extraction.
endif()

# chunkwise_download(<package> URL <archive> HASH <algorithm>=<digest> [HEADERS <target> <folder>])
#
# With HEADERS, the package's own build is not run: <target> is just that include folder.
function(chunkwise_download package)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "URL;HASH" HEADERS)
  message(STATUS "${package} is not installed; fetching ${arg_URL}")
  if(arg_HEADERS)
    set(skip_its_build SOURCE_SUBDIR no-build)
  endif()
  FetchContent_Declare(${package} URL ${arg_URL} URL_HASH ${arg_HASH} ${skip_its_build})
  FetchContent_MakeAvailable(${package})
  if(arg_HEADERS)
    list(POP_FRONT arg_HEADERS target folder)
    FetchContent_GetProperties(${package} SOURCE_DIR source)
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE ${source}/${folder})
  endif()
endfunction()

# chunkwise_dependency(<package> <oldest version> <argument of chunkwise_download>...)
function(chunkwise_dependency package version)
  find_package(${package} ${version} CONFIG QUIET)
  if(NOT ${package}_FOUND)
    chunkwise_download(${package} ${ARGN})
  endif()
endfunction()

# Eigen 3.4 and Eigen 5 each refuse any request that the other accepts, so this one names no
# version. An older Eigen then defines Eigen3::Eigen too, so the target has a name of its own.
find_package(Eigen3 CONFIG QUIET)
if(Eigen3_FOUND AND Eigen3_VERSION VERSION_GREATER_EQUAL 3.4)
  add_library(chunkwise::eigen INTERFACE IMPORTED)
  target_link_libraries(chunkwise::eigen INTERFACE Eigen3::Eigen)
else()
  chunkwise_download(
    Eigen3
    URL https://gitlab.com/libeigen/eigen/-/archive/3.4.0/eigen-3.4.0.tar.gz
    HASH SHA256=8586084f71f9bde545ee7fa6d00288b264a2b7ac3607b974e54d13e7162c1c72
    HEADERS chunkwise::eigen .)
endif()

if(CHUNKWISE_PROGRAM OR CHUNKWISE_BENCH)
  chunkwise_dependency(
    CLI11 2.1
    URL https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz
    HASH SHA256=f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a
    HEADERS CLI11::CLI11 include)
endif()

if(CHUNKWISE_VERIFY)
  chunkwise_dependency(
    nlohmann_json 3.10
    URL https://github.com/nlohmann/json/archive/v3.11.3.tar.gz
    HASH SHA256=0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406
    HEADERS nlohmann_json::nlohmann_json single_include)
endif()

if(CHUNKWISE_TESTS)
  chunkwise_dependency(
    doctest 2.4
    URL https://github.com/doctest/doctest/archive/refs/tags/v2.4.11.tar.gz
    HASH SHA256=632ed2c05a7f53fa961381497bf8069093f0d6628c5f26286161fbd32a560186
    HEADERS doctest::doctest .)
  chunkwise_dependency(
    rapidcheck ""
    URL https://github.com/emil-e/rapidcheck/archive/ff6af6fc683159deb51c543b065eba14dfcf329b.tar.gz
    HASH SHA512=79f1e869a3c55f62d3609cc4b3a56977f720c3eacf5e1792aa3a9bd5ab90aa077371bc0902d6c31503885f9ebcc633ed242ae6995866cb46fd12afdf425500e3)
endif()

if(CHUNKWISE_BENCH)
  set(BENCHMARK_ENABLE_TESTING OFF)
  set(BENCHMARK_ENABLE_INSTALL OFF)
  set(BENCHMARK_ENABLE_WERROR OFF) # A later compiler may have new warnings.
  chunkwise_dependency(
    benchmark 1.6
    URL https://github.com/google/benchmark/archive/refs/tags/v1.8.5.tar.gz
    HASH SHA256=d26789a2b46d8808a48a4556ee58ccc7c497fcd4c0af9b90197674a81e04798a)
endif()
