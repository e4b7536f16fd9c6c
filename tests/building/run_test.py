"""./run on a machine with a GPU: which toolkit it installs, and what it does with a bad one."""

import re
import unittest

from machine import CMAKE, ROOT, OnScratchMachine

OLD_BANNER = "| NVIDIA-SMI 550.54.15    Driver Version: 550.54.15    CUDA Version: {}     |"
NEW_BANNER = "| NVIDIA-SMI 610.47       KMD Version: 610.47      CUDA UMD Version: {}     |"
TOOLKITS = "13-3 12-10 11-8 12-2 13-0 12-8 12-4 12-6 12-5"

# It configures with $REAL_CMAKE. In place of a build, it writes a program that shows its arguments.
MOCK_CMAKE = """#!/usr/bin/env bash
[[ $1 == --build ]] || exec "$REAL_CMAKE" "$@"
mkdir -p build
echo 'echo "chunkwise $*"' >build/chunkwise
chmod +x build/chunkwise
"""


class Run(OnScratchMachine):
    def setUp(self):
        super().setUp()
        for entry in ROOT.iterdir():
            if not entry.name.startswith("build"):
                (self.folder / entry.name).symlink_to(entry)
        cmake = self.write("bin/cmake", MOCK_CMAKE)
        cmake.chmod(0o755)
        self.environment["PATH"] = f"{cmake.parent}:{self.environment['PATH']}"

    def run_without_nvcc(self, banner, toolkits=TOOLKITS):
        machine = {"CUDACXX": "no-nvcc", "MOCK_BANNER": banner, "MOCK_TOOLKITS": toolkits}
        output = self.execute("./run", REAL_CMAKE="true", **machine)
        self.assertIn("chunkwise check", output)
        return output

    def installed(self, banner, toolkits=TOOLKITS):
        output = self.run_without_nvcc(banner, toolkits)
        return re.findall(r"apt-get -qq install .*?cuda-minimal-build-(\S+)", output)

    def test_it_installs_the_toolkit_that_either_banner_names(self):
        self.assertEqual(self.installed(OLD_BANNER.format("12.8")), ["12-8"])
        self.assertEqual(self.installed(OLD_BANNER.format("12.10")), ["12-10"])
        self.assertEqual(self.installed(NEW_BANNER.format("13.3")), ["13-3"])

    def test_if_there_is_no_such_toolkit_it_installs_the_one_before(self):
        self.assertEqual(self.installed(OLD_BANNER.format("12.7")), ["12-6"])
        self.assertEqual(self.installed(NEW_BANNER.format("14.0")), ["13-3"])

    def test_an_older_driver_gets_the_first_toolkit_that_can_compile_the_kernels(self):
        self.assertEqual(self.installed(OLD_BANNER.format("12.2")), ["12-5"])
        self.assertEqual(self.installed(OLD_BANNER.format("12.4"), "12-4 12-8 13-0"), ["12-8"])

    def test_it_installs_no_toolkit_that_the_driver_cannot_run(self):
        self.assertEqual(self.installed(OLD_BANNER.format("12.4"), "12-4 13-0"), [])
        self.assertEqual(self.installed(OLD_BANNER.format("11.8")), [])
        self.assertIn("runs CUDA 11.8 at most", self.run_without_nvcc(OLD_BANNER.format("11.8")))

    def test_it_goes_on_without_a_version_or_a_repository(self):
        self.assertEqual(self.installed(OLD_BANNER.format("N/A")), [])
        self.assertIn("There is no nvcc here", self.run_without_nvcc(NEW_BANNER.format("13.3"), ""))

    def test_an_unusable_nvcc_gives_a_cpu_build_and_a_plain_message(self):
        self.write("build/CMakeCache.txt", "CHUNKWISE_CUDA:BOOL=ON\n")  # From an earlier run.
        for version, reason in (("12.4", "too old"), ("13.0", "unsupported GNU version")):
            with self.subTest(reason):
                output = self.execute("./run", REAL_CMAKE=CMAKE, MOCK_CUDA=version)
                self.assertRegex(output, f"kernels are not compiled.*{reason}.*chunkwise check$")
                self.assertNotRegex(output, "CMake (Warning|Error)")
                self.assertFalse(self.has_kernels())

    def test_the_users_own_arguments_win(self):
        machine = {"REAL_CMAKE": CMAKE, "MOCK_CUDA": "12.4", "CMAKE_ARGS": "-DCHUNKWISE_CUDA=ON"}
        self.assertIn("too old", self.execute("./run", fails=True, **machine))


if __name__ == "__main__":
    unittest.main()
