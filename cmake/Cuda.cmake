# The CUDA language, and the flags that every CUDA source shares.

set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

# CMake before 3.25.2 refuses C++20 for CUDA unless it is told the flag.
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")
if(CHUNKWISE_WERROR)
  list(PREPEND CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CURRENT_LIST_DIR}/fail_if_serialized)
endif()

# Removes from <variable> each of nvcc's flags that names an architecture, with its value.
function(chunkwise_remove_architectures variable)
  set(flag "-(gencode|arch|code|-generate-code|-gpu-architecture|-gpu-code)")
  set(value "[\\\"'[]*(arch=|code=|sm_|compute_|lto_|native|all)[^ ;>]*")
  string(REGEX REPLACE "${flag}[= ;]+${value}" "" kept "${${variable}}")
  set(${variable} "${kept}" PARENT_SCOPE)
endfunction()

# Each kernel's target names its own architectures, and the Hopper files compile for sm_90a alone.
# So those that a parent project has set, as find_package(Torch) does, are dropped in this folder.
set(CMAKE_CUDA_ARCHITECTURES OFF)
chunkwise_remove_architectures(CMAKE_CUDA_FLAGS)
foreach(configuration IN LISTS CMAKE_BUILD_TYPE CMAKE_CONFIGURATION_TYPES)
  string(TOUPPER ${configuration} configuration)
  chunkwise_remove_architectures(CMAKE_CUDA_FLAGS_${configuration})
endforeach()
get_directory_property(inherited_options COMPILE_OPTIONS)
chunkwise_remove_architectures(inherited_options)
set_property(DIRECTORY PROPERTY COMPILE_OPTIONS "${inherited_options}")

include(${CMAKE_CURRENT_LIST_DIR}/Gpus.cmake)
