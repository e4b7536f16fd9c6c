# The build itself: ./run and the CMake files, on mock tools where a machine cannot have the real.
foreach(name dependencies gpus nvcc parent run)
  add_test(NAME building/${name} COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
  set_tests_properties(building/${name} PROPERTIES SKIP_RETURN_CODE 77)
  set_property(TEST building/${name} PROPERTY ENVIRONMENT CMAKE=${CMAKE_COMMAND}
               CXX=${CMAKE_CXX_COMPILER} CMAKE_GENERATOR=${CMAKE_GENERATOR})
endforeach()

if(CHUNKWISE_CUDA)
  set_property(TEST building/parent APPEND PROPERTY ENVIRONMENT REAL_NVCC=${CMAKE_CUDA_COMPILER}
               CUDAHOSTCXX=${CMAKE_CUDA_HOST_COMPILER} CUDAFLAGS=${CMAKE_CUDA_FLAGS})
endif()
