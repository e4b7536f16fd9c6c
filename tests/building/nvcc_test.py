"""What CMake and pip do when nvcc is missing, too old, or rejects the host compiler."""

import unittest

from machine import MOCKS, ROOT, OnScratchMachine

AS_PIP = "-DSKBUILD=2"  # What scikit-build-core defines. .ci/python tries pip itself.
UNUSABLE = (
    ({"MOCK_CUDA": "12.4"}, "nvcc is from CUDA 12.4, which is too old"),
    ({"MOCK_CUDA": "9.2"}, "nvcc is from CUDA 9.2, which is too old"),
    ({"MOCK_CUDA": "12.5"}, "It says: host_config.h:143:2: error: #error -- unsupported GNU"),
    ({"CUDACXX": "/nowhere/nvcc"}, "/nowhere/nvcc does not run"),
)


class Nvcc(OnScratchMachine):
    def configure_library(self, *options, **keywords):
        parts = ("-DCHUNKWISE_TESTS=OFF", "-DCHUNKWISE_BENCH=OFF")
        return self.configure(ROOT, "-UCHUNKWISE_CUDA", *parts, *options, **keywords)

    def test_an_unusable_nvcc_gives_a_cpu_build_and_the_reason(self):
        for environment, reason in UNUSABLE:
            with self.subTest(reason):
                self.assertIn(reason, self.configure_library(**environment))
                self.assertFalse(self.has_kernels())

    def test_it_is_an_error_from_pip_or_if_the_kernels_were_asked_for(self):
        for option in (AS_PIP, "-DCHUNKWISE_CUDA=ON"):
            for environment, reason in UNUSABLE:
                with self.subTest(reason, option=option):
                    output = self.configure_library("-USKBUILD", option, fails=True, **environment)
                    self.assertIn(reason, output)
                    self.assertIn("CMAKE_ARGS=-DCHUNKWISE_CUDA=OFF pip install", output)

    def test_pip_also_tries_the_nvcc_on_the_path(self):
        output = self.configure_library(AS_PIP, fails=True, CUDACXX="", MOCK_CUDA="12.4")
        self.assertIn("mocks/nvcc is from CUDA 12.4", output)

    def test_an_nvcc_in_the_cache_is_tried_in_place_of_cudacxx(self):
        self.write("build/CMakeCache.txt", f"CMAKE_CUDA_COMPILER:FILEPATH={MOCKS}/nvcc\n")
        output = self.configure_library(CUDACXX="/nowhere/nvcc", MOCK_CUDA="12.4")
        self.assertRegex(output, r"too old.*delete \S+/build/CMakeCache.txt")

    def test_the_advice_in_that_error_works(self):
        self.configure_library(AS_PIP, "-DCHUNKWISE_CUDA=OFF", MOCK_CUDA="12.4")
        self.assertFalse(self.has_kernels())

    def test_with_no_nvcc_pip_builds_for_the_cpu_unless_the_kernels_were_asked_for(self):
        blind = self.write(
            "blind.cmake",
            "set(CMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH OFF)\n"
            "set(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH OFF)\n",
        )
        self.environment |= {"CUDACXX": "", "CUDA_PATH": ""}
        self.configure_library(AS_PIP, f"-DCMAKE_PROJECT_INCLUDE={blind}")
        self.assertFalse(self.has_kernels())
        output = self.configure_library("-DCHUNKWISE_CUDA=ON", fails=True)
        self.assertIn("There is no nvcc on the path", output)


if __name__ == "__main__":
    unittest.main()
