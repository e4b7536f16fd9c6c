"""A scratch machine for the tests of the build: a folder, mock tools and mock libraries."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MOCKS = Path(__file__).resolve().parent / "mocks"
CMAKE = os.environ.get("CMAKE") or shutil.which("cmake")

# Like Eigen's own, it refuses a request for another major version, and a range that spans two.
VERSION_FILE = """
set(PACKAGE_VERSION {version})
if(PACKAGE_FIND_VERSION_MAJOR EQUAL {major} AND NOT PACKAGE_FIND_VERSION_RANGE
   AND NOT PACKAGE_VERSION VERSION_LESS PACKAGE_FIND_VERSION)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
"""


class OnScratchMachine(unittest.TestCase):
    """The mocks come first on the path, and the libraries are there, so nothing is downloaded."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()
        self.build = self.folder / "build"
        self.environment = os.environ | {
            "PATH": f"{MOCKS}:{os.environ['PATH']}",
            "CMAKE_PREFIX_PATH": str(self.folder / "prefix"),
            "CMAKE_ARGS": "",
            "CUDACXX": str(MOCKS / "nvcc"),
            "CUDA_HOME": str(self.folder),
        }
        self.install("Eigen3", "3.4.0", "Eigen3::Eigen")
        self.install("CLI11", "2.4.2", "CLI11::CLI11")
        self.install("nlohmann_json", "3.11.3", "nlohmann_json::nlohmann_json")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def install(self, package, version, target):
        """A library that find_package() finds. Its include folder is empty."""
        include = self.folder / "prefix" / "include" / f"{package}-{version}"
        include.mkdir(parents=True, exist_ok=True)
        stem = f"prefix/share/{package}/{package}Config"
        self.write(
            f"{stem}.cmake",
            f"add_library({target} INTERFACE IMPORTED)\n"
            f"target_include_directories({target} INTERFACE {include})\n",
        )
        major = version.split(".")[0]
        self.write(f"{stem}Version.cmake", VERSION_FILE.format(version=version, major=major))

    def execute(self, *command, fails=False, **environment):
        """What the command prints, with single spaces, as CMake wraps the lines of an error."""
        result = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        self.assertEqual(result.returncode != 0, fails, result.stdout)
        return " ".join(result.stdout.split())

    def configure(self, source, *options, **keywords):
        return self.execute(CMAKE, "-S", source, "-B", self.build, *options, **keywords)

    def project(self, text, languages="NONE"):
        """A project of these commands."""
        head = f"cmake_minimum_required(VERSION 3.22)\nproject(user LANGUAGES {languages})\n"
        return self.write("project/CMakeLists.txt", head + text).parent

    def has_kernels(self):
        cache = (self.build / "CMakeCache.txt").read_text().splitlines()
        (entry,) = (line for line in cache if line.startswith("CHUNKWISE_CUDA:"))
        return entry.split("=")[1] != "OFF"
