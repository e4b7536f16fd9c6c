"""Which libraries count as installed, and that a download is checked against its hash."""

import hashlib
import re
import shutil
import unittest

from machine import ROOT, OnScratchMachine

DEPENDENCIES = f"include({ROOT}/cmake/Dependencies.cmake)\n"

# In place of CMake's module: it downloads nothing, and shows what it was asked for.
MOCK_FETCH_CONTENT = """
function(FetchContent_Declare)
  message("<fetch ${ARGV}>")
endfunction()
function(FetchContent_MakeAvailable)
endfunction()
function(FetchContent_GetProperties)
endfunction()
"""


class Dependencies(OnScratchMachine):
    def fetched(self, *options):
        """The arguments of FetchContent_Declare(), for each package that would be downloaded."""
        modules = self.write("modules/FetchContent.cmake", MOCK_FETCH_CONTENT).parent
        project = self.project(DEPENDENCIES)
        output = self.configure(project, f"-DCMAKE_MODULE_PATH={modules}", *options)
        return dict(re.findall(r"<fetch (\w+);(.*?)>", output))

    def test_eigen_is_downloaded_only_if_the_installed_one_is_older_than_3_4(self):
        for version, expected in (("3.3.7", ["Eigen3"]), ("3.4.0", []), ("5.0.1", [])):
            with self.subTest(version):
                self.install("Eigen3", version, "Eigen3::Eigen")
                self.assertEqual(list(self.fetched()), expected)

    def test_the_reference_is_compiled_with_an_installed_eigen_5(self):
        self.install("Eigen3", "5.0.1", "Eigen3::Eigen")
        options = ("CHUNKWISE_CUDA=OFF", "CHUNKWISE_TESTS=OFF", "CHUNKWISE_BENCH=OFF")
        self.configure(ROOT, "-DFETCHCONTENT_FULLY_DISCONNECTED=ON", *(f"-D{o}" for o in options))
        commands = (self.build / "compile_commands.json").read_text()
        self.assertRegex(commands, r"-isystem \S+/Eigen3-5.0.1 .*reference/iplr/call.cpp")

    def test_every_download_has_a_hash(self):
        packages = ["Eigen3", "CLI11", "nlohmann_json", "doctest", "rapidcheck", "benchmark"]
        fetched = self.fetched(
            *(f"-DCMAKE_DISABLE_FIND_PACKAGE_{package}=ON" for package in packages),
            *(f"-DCHUNKWISE_{part}=ON" for part in ("VERIFY", "PROGRAM", "TESTS", "BENCH")),
        )
        self.assertEqual(list(fetched), packages)
        for arguments in fetched.values():
            self.assertRegex(arguments, r"URL_HASH;(SHA256=[0-9a-f]{64}|SHA512=[0-9a-f]{128})(;|$)")

    def test_an_archive_is_unpacked_only_if_its_hash_matches(self):
        source = self.write("library/library.hpp", "// A library.\n").parent
        archive = self.folder / shutil.make_archive(str(source), "gztar", source)
        unpacked = self.build / "_deps" / "library-src" / "library.hpp"
        download = f"chunkwise_download(library URL {archive} HASH SHA256=${{DIGEST}})\n"
        project = self.project(DEPENDENCIES + download)

        output = self.configure(project, f"-DDIGEST={64 * '0'}", fails=True)
        self.assertIn("does not match expected value", output)
        self.assertFalse(unpacked.exists())
        self.configure(project, f"-DDIGEST={hashlib.sha256(archive.read_bytes()).hexdigest()}")
        self.assertTrue(unpacked.exists())


if __name__ == "__main__":
    unittest.main()
