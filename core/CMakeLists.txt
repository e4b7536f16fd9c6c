# What the reference and the kernels share: each operator's schema, the checks that follow from it,
# tensor views and conversions.
file(GLOB sources CONFIGURE_DEPENDS *.cpp operators/*.cpp)
chunkwise_batch(sources core 2)
add_library(chunkwise_core STATIC ${sources})
target_include_directories(chunkwise_core PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_compile_features(chunkwise_core PUBLIC cxx_std_20)
set_target_properties(chunkwise_core PROPERTIES POSITION_INDEPENDENT_CODE ON)
