# The compiled parts of the Python package. pip builds this folder, as pyproject.toml tells it to.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
                                             ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

# The module holds the `chunkwise` command too, so that `verify` can have Python read a file.
file(GLOB commands CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/harness/program/*.cpp)
list(FILTER commands EXCLUDE REGEX "/main\\.cpp$")
chunkwise_batch(commands commands 1)
set_source_files_properties(${commands} PROPERTIES COMPILE_OPTIONS -O0) # They parse and print.

# binding/ needs only the library. binding/harness/ adds the judge, case files and the command.
file(GLOB_RECURSE binding CONFIGURE_DEPENDS binding/*.cpp)
chunkwise_batch(binding binding 1)
# STABLE_ABI takes effect from Python 3.12 on. An older Python gets a module of its own.
nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS ${binding} ${commands})
target_compile_definitions(_native PRIVATE CHUNKWISE_VERSION="${PROJECT_VERSION}")
target_link_libraries(_native PRIVATE chunkwise_harness chunkwise_cuda chunkwise_gpu CLI11::CLI11
                                      nlohmann_json::nlohmann_json)
# PyTorch brings a CUDA runtime of its own, which must never be mixed up with the one linked here.
target_link_options(_native PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)

install(TARGETS _native LIBRARY DESTINATION chunkwise COMPONENT python EXCLUDE_FROM_ALL)
