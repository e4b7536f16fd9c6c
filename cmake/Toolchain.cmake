# Compilers and the flags that every target shares.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Debug, Release or RelWithDebInfo" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

  find_program(CHUNKWISE_CCACHE ccache)
  if(CHUNKWISE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${CHUNKWISE_CCACHE})
    set(CMAKE_CUDA_COMPILER_LAUNCHER ${CHUNKWISE_CCACHE})
  endif()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
if(CHUNKWISE_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror>)
endif()

find_package(Threads REQUIRED)

# The kernels are compiled wherever there is an nvcc, unless CHUNKWISE_CUDA says otherwise.
if(NOT DEFINED CHUNKWISE_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(found_nvcc ON)
  endif()
endif()
option(CHUNKWISE_CUDA "Compile the CUDA kernels. Without them, every cuda:: call throws"
       ${found_nvcc})

if(CHUNKWISE_CUDA)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)
  set(CMAKE_CUDA_ARCHITECTURES OFF) # Each kernel's target names its own -gencode flags.
  find_package(CUDAToolkit 12.5 REQUIRED)
  # CMake before 3.25.2 refuses C++20 for CUDA unless it is told the flag.
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")
  include(${CMAKE_CURRENT_LIST_DIR}/Gpus.cmake)
endif()
