# Which GPUs the kernels are compiled for. It sets
#
#     chunkwise_gpus             the architectures, and `ptx` if that is wanted
#     chunkwise_portable_flags   nvcc's flags for all but the hopper rung
#     chunkwise_hopper_flags     and for that
set(CHUNKWISE_GPUS native CACHE STRING
    "Architectures to compile for, such as 80;86;89;90;100;120, and ptx for any later card")

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE listed
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[0-9]+" known_to_nvcc "${listed}")

# Sets <result> to what this machine's cards need: ptx for one that is newer than the toolkit.
function(chunkwise_native_gpus result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE answer ERROR_QUIET)
  string(REGEX MATCHALL "[^\r\n]+" cards "${answer}")
  # Only whole lines count, from 8.0 on: nvidia-smi prints its errors here too, with numbers.
  list(FILTER cards INCLUDE REGEX "^([89]|[1-9][0-9])\\.[0-9]$")
  list(TRANSFORM cards REPLACE "\\." "")
  set(gpus "")
  foreach(card IN LISTS cards)
    if(card IN_LIST known_to_nvcc)
      list(APPEND gpus ${card})
    else()
      list(APPEND gpus ptx)
    endif()
  endforeach()
  if(NOT gpus)
    set(gpus 80 90 ptx)
  endif()
  set(${result} ${gpus} PARENT_SCOPE)
endfunction()

set(chunkwise_gpus ${CHUNKWISE_GPUS})
if(chunkwise_gpus STREQUAL "native")
  chunkwise_native_gpus(chunkwise_gpus)
endif()
list(TRANSFORM chunkwise_gpus REPLACE "^90a$" 90)
list(REMOVE_DUPLICATES chunkwise_gpus)
if(NOT chunkwise_gpus)
  message(FATAL_ERROR "CHUNKWISE_GPUS is empty: give `native`, or architectures such as 80;90")
endif()

# Every card gets machine code from the same sm_80 program, which is the one that is tested.
set(chunkwise_portable_flags --expt-relaxed-constexpr)
foreach(gpu IN LISTS chunkwise_gpus)
  if(gpu STREQUAL "ptx")
    list(APPEND chunkwise_portable_flags -gencode=arch=compute_80,code=compute_80)
  elseif(NOT gpu MATCHES "^[0-9]+$" OR gpu LESS 80)
    message(FATAL_ERROR "CHUNKWISE_GPUS holds \"${gpu}\": expected ptx, or a number from 80 on")
  elseif(NOT gpu IN_LIST known_to_nvcc)
    message(FATAL_ERROR "CHUNKWISE_GPUS holds ${gpu}, but ${CMAKE_CUDA_COMPILER} does not know "
                        "sm_${gpu}: give ptx in its place, or use a later CUDA Toolkit")
  else()
    list(APPEND chunkwise_portable_flags -gencode=arch=compute_80,code=sm_${gpu})
  endif()
endforeach()
set(chunkwise_hopper_flags --expt-relaxed-constexpr -DCW_HOPPER
                           -gencode=arch=compute_90a,code=sm_90a)
