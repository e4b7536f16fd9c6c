# Whether the kernels are compiled. It defines the option CHUNKWISE_CUDA, which if it is not given
# is ON where there is an nvcc that can compile them.
set(oldest_cuda 12.5) # cmake/packages.sh has the same number.

# Sets <result> to the command that CMake would compile CUDA with, or to a false value.
function(chunkwise_find_nvcc result)
  if(CMAKE_CUDA_COMPILER)
    set(nvcc ${CMAKE_CUDA_COMPILER} ${CMAKE_CUDA_COMPILER_ARG1})
  elseif(NOT "$ENV{CUDACXX}" STREQUAL "")
    separate_arguments(nvcc NATIVE_COMMAND PROGRAM SEPARATE_ARGS "$ENV{CUDACXX}")
    if(NOT nvcc)
      set(nvcc $ENV{CUDACXX}) # It does not exist, which the caller will report.
    endif()
  else()
    unset(nvcc)
    find_program(nvcc nvcc PATHS ENV CUDA_PATH PATH_SUFFIXES bin NO_CACHE)
  endif()
  set(${result} "${nvcc}" PARENT_SCOPE)
endfunction()

# Sets <result> to the flags that the user has given CMake for nvcc, the host compiler among them.
function(chunkwise_users_nvcc_flags result)
  if(NOT DEFINED CMAKE_CUDA_FLAGS)
    set(CMAKE_CUDA_FLAGS "$ENV{CUDAFLAGS} ${CMAKE_CUDA_FLAGS_INIT}")
  endif()
  separate_arguments(flags NATIVE_COMMAND "${CMAKE_CUDA_FLAGS}")
  if(NOT "$ENV{CUDAHOSTCXX}" STREQUAL "")
    list(APPEND flags -ccbin $ENV{CUDAHOSTCXX})
  elseif(CMAKE_CUDA_HOST_COMPILER)
    list(APPEND flags -ccbin ${CMAKE_CUDA_HOST_COMPILER})
  endif()
  set(${result} "${flags}" PARENT_SCOPE)
endfunction()

# Sets <result> to why <nvcc> cannot compile the kernels and what would help, or to nothing.
# enable_language() would end the configuration instead, and check_language() gives no reason.
function(chunkwise_nvcc_problem result nvcc)
  set(${result} "" PARENT_SCOPE)
  set(get_one "Install the CUDA Toolkit, ${oldest_cuda} or later, or set CUDACXX to its nvcc.")
  if(CMAKE_CUDA_COMPILER)
    string(APPEND get_one " Then delete ${CMAKE_BINARY_DIR}/CMakeCache.txt, which names this one.")
  endif()
  if(NOT nvcc)
    set(${result} "There is no nvcc on the path. ${get_one}" PARENT_SCOPE)
    return()
  endif()

  list(GET nvcc 0 program)
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(NOT banner MATCHES "Cuda compilation tools, release ([0-9]+\\.[0-9]+)")
    set(${result} "${program} does not run, or is not nvcc. ${get_one}" PARENT_SCOPE)
    return()
  endif()
  set(version ${CMAKE_MATCH_1})
  if(version VERSION_LESS oldest_cuda)
    set(${result} "${program} is from CUDA ${version}, which is too old. ${get_one}" PARENT_SCOPE)
    return()
  endif()

  # CMake keeps the host compiler of its first run, whatever CUDAHOSTCXX says later.
  if(CMAKE_CUDA_COMPILER AND CHUNKWISE_NVCC_HAS_COMPILED)
    return()
  endif()
  set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/nvcc_probe)
  file(WRITE ${probe}.cu "#include <span>\nstd::span<int> needs_cxx20;\n")
  chunkwise_users_nvcc_flags(flags)
  execute_process(COMMAND ${nvcc} ${flags} -std=c++20 -c ${probe}.cu -o ${probe}.o
                  RESULT_VARIABLE status OUTPUT_VARIABLE said ERROR_VARIABLE said)
  if(status EQUAL 0)
    set(CHUNKWISE_NVCC_HAS_COMPILED ON CACHE INTERNAL "")
  else()
    string(REGEX MATCH "[^\n]*(error|fatal)[^\n]*" first_error "${said}")
    if(first_error)
      set(said "${first_error}")
    endif()
    string(CONCAT problem "${program} (CUDA ${version}) cannot compile C++20 with its host "
           "compiler. Set CUDAHOSTCXX to a compiler that it supports. It says:\n  ${said}")
    set(${result} "${problem}" PARENT_SCOPE)
  endif()
endfunction()

set(can_compile_cuda OFF)
if(CHUNKWISE_CUDA OR NOT DEFINED CHUNKWISE_CUDA)
  chunkwise_find_nvcc(chunkwise_nvcc)
  chunkwise_nvcc_problem(nvcc_problem "${chunkwise_nvcc}")
  if(NOT nvcc_problem)
    set(can_compile_cuda ON)
  elseif(CHUNKWISE_CUDA OR (SKBUILD AND chunkwise_nvcc)) # pip hides every message but an error.
    message(FATAL_ERROR "The CUDA kernels cannot be compiled. ${nvcc_problem}\n"
                        "To build for the CPU alone, give CMake -DCHUNKWISE_CUDA=OFF. With pip:\n"
                        "  CMAKE_ARGS=-DCHUNKWISE_CUDA=OFF pip install ...")
  else()
    message(NOTICE "The CUDA kernels are not compiled for a GPU. ${nvcc_problem}")
  endif()
endif()
option(CHUNKWISE_CUDA "Compile the CUDA kernels. Without them, every cuda:: call throws"
       ${can_compile_cuda})
