# Which GPUs the kernels are compiled for. It sets
#
#     chunkwise_gpus             the architectures, and `ptx` if that is wanted
#     chunkwise_portable_flags   nvcc's flags for all but the hopper rung
#     chunkwise_hopper_flags     and for that
set(CHUNKWISE_GPUS native CACHE STRING
    "Architectures to compile for, such as 80;86;89;90;100;120, and ptx for any later card")

set(chunkwise_gpus ${CHUNKWISE_GPUS})
if(chunkwise_gpus STREQUAL "native")
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE cards ERROR_QUIET)
  string(REGEX MATCHALL "([89]|[1-9][0-9])\\.[0-9]" cards "${cards}") # From sm_80 on.
  string(REPLACE "." "" chunkwise_gpus "${cards}")
  if(NOT chunkwise_gpus)
    set(chunkwise_gpus 80 90 ptx)
  endif()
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
  elseif(gpu MATCHES "^[0-9]+$" AND gpu GREATER_EQUAL 80)
    list(APPEND chunkwise_portable_flags -gencode=arch=compute_80,code=sm_${gpu})
  else()
    message(FATAL_ERROR "CHUNKWISE_GPUS holds \"${gpu}\": expected ptx, or a number from 80 on")
  endif()
endforeach()
set(chunkwise_hopper_flags --expt-relaxed-constexpr -DCW_HOPPER
                           -gencode=arch=compute_90a,code=sm_90a)
