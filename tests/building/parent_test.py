"""The Hopper target inside another project, with the real nvcc that REAL_NVCC names."""

import json
import os
import re
import shutil
import sys
import unittest

from machine import CMAKE, ROOT, OnScratchMachine

# Each way to name an architecture. find_package(Torch) takes the first.
PARENTS_FLAGS = """
string(APPEND CMAKE_CUDA_FLAGS " -DPARENT -gencode arch=compute_75,code=sm_75")
string(APPEND CMAKE_CUDA_FLAGS " --generate-code=arch=compute_86,code=[sm_86,compute_86]")
string(APPEND CMAKE_CUDA_FLAGS_RELEASE " -arch=sm_87")
add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_89,code=sm_89>)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:SHELL:-gencode arch=compute_90,code=sm_90>")
set(CMAKE_CUDA_ARCHITECTURES 80)
"""

# The Hopper target keeps its flags, and gets one small source in place of the kernels.
USE_CHUNKWISE = f"""
add_subdirectory({ROOT} chunkwise)
set_target_properties(chunkwise_hopper PROPERTIES SOURCES ${{PROJECT_SOURCE_DIR}}/product.cu
                                                  LINK_LIBRARIES "")
add_executable(own own.cu)
target_link_libraries(own PRIVATE chunkwise::chunkwise)
"""

# Two wgmma instructions. ptxas must serialize them if the code between them touches the sum.
PRODUCT = """
#define WGMMA asm volatile( \\
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %4, 1, 1, 1, 0, 0;" \\
    : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w) : "l"(tile))
__global__ void product(float4* result, unsigned long long tile) {
  float4 sum = *result;
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  WGMMA;
  BETWEEN;
  WGMMA;
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  *result = sum;
}
"""
ASYNCHRONOUS = PRODUCT.replace("BETWEEN", "")
SERIALIZED = PRODUCT.replace("BETWEEN", "sum.x *= sum.y")


def architectures(command):
    return set(re.findall(r"\bsm_(\d+a?)\b", command))


class Parent(OnScratchMachine):
    def configure_parent(self, flags, product, *options):
        self.environment["CUDACXX"] = os.environ["REAL_NVCC"]
        self.write("project/product.cu", product)
        self.write("project/own.cu", "int main() {}\n")
        options += ("-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
        project = self.project(flags + USE_CHUNKWISE, "CXX CUDA")
        self.configure(project, "-DCHUNKWISE_GPUS=90", *options)

    def build_hopper(self, **keywords):
        return self.execute(CMAKE, "--build", self.build, "-t", "chunkwise_hopper", **keywords)

    def command_for(self, source):
        entries = json.loads((self.build / "compile_commands.json").read_text())
        return next(entry["command"] for entry in entries if entry["file"].endswith(source))

    def test_the_parents_architectures_reach_its_own_files_alone(self):
        self.configure_parent(PARENTS_FLAGS, ASYNCHRONOUS)
        self.assertEqual(architectures(self.command_for("/product.cu")), {"90a"})
        self.assertEqual(architectures(self.command_for("/portable_0.cu")), {"90"})
        self.assertEqual(
            architectures(self.command_for("/own.cu")), {"75", "80", "86", "87", "89", "90"}
        )
        self.assertIn("-DPARENT", self.command_for("/product.cu"))
        self.build_hopper()

    def test_serialized_wgmma_fails_a_strict_build_even_from_the_cache(self):
        self.environment["CCACHE_DIR"] = str(self.folder / "cache")
        self.configure_parent("set(CMAKE_CUDA_COMPILER_LAUNCHER ccache)\n", SERIALIZED)
        self.assertIn("instructions are serialized", self.build_hopper())

        self.configure(self.folder / "project", "-DCHUNKWISE_WERROR=ON")
        self.write("project/product.cu", SERIALIZED)
        for _ in range(2):  # A failed build must not leave an object that passes the next.
            self.assertRegex(self.build_hopper(fails=True), "are serialized.*CHUNKWISE_WERROR")
        statistics = self.execute("ccache", "--print-stats")
        self.assertRegex(statistics, r"(direct|preprocessed)_cache_hit [1-9]")

        self.write("project/product.cu", ASYNCHRONOUS)
        self.build_hopper()


if __name__ == "__main__":
    if "REAL_NVCC" not in os.environ or not shutil.which("ccache"):
        print("SKIPPED: these tests need a build with nvcc, and ccache")
        sys.exit(77)
    unittest.main()
