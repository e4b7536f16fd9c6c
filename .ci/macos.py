"""Checks that the CPU build, the tests and the binding compile for macOS on arm64.

    python3 .ci/macos.py [FILE...]

The compiler is Clang 17 with libc++ 17 and Apple's C headers, all from the wheel ziglang 0.12.
python3 must have that and nanobind. It runs Clang's front end alone, so nothing is linked or run.
JOBS says how many files are read at once.
"""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ZIG = Path(sysconfig.get_path("platlib")) / "ziglang"
CLANG = [
    str(ZIG / "zig"),
    "clang",
    "--driver-mode=g++",
    "--target=arm64-apple-macos14",
    "-std=c++20",
    "-DNDEBUG",
    "-nostdinc",
    f"-isystem{ZIG}/lib/libcxx/include",
    f"-isystem{ZIG}/lib/include",
    f"-isystem{ZIG}/lib/libc/include/any-macos-any",
    # An installed libc++ has these in its header __config_site.
    "-D_LIBCPP_ABI_VERSION=1",
    "-D_LIBCPP_ABI_NAMESPACE=__1",
    "-D_LIBCPP_PSTL_CPU_BACKEND_SERIAL",
]

# All that is taken from /usr/include, whose other headers are Linux's.
LIBRARIES = ("CLI", "benchmark", "doctest", "nlohmann", "rapidcheck", "rapidcheck.h")

# Parsing these takes most of a file's time, so they are precompiled. A file that forgets to
# include one of them therefore passes.
PRECOMPILED = ("algorithm", "array", "cmath", "functional", "optional", "string", "vector")


def compilations(build: Path) -> list[list[str]]:
    """Each source of a build without CUDA, with the macros and folders that CMake gives it."""
    nanobind = subprocess.check_output([sys.executable, "-m", "nanobind", "--cmake_dir"], text=True)
    options = ["CHUNKWISE_CUDA=OFF", "SKBUILD_PROJECT_NAME=chunkwise"]
    options += [f"nanobind_DIR={nanobind.strip()}", f"Python_EXECUTABLE={sys.executable}"]
    configure = ["cmake", "-S", str(ROOT), "-B", str(build), *(f"-D{o}" for o in options)]
    subprocess.run(configure, check=True, stdout=subprocess.DEVNULL)

    found = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if "/nanobind/" in entry["file"]:
            continue
        words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        flags = [word for word in words if word.startswith(("-D", "-I", "-isystem"))]
        # Of a file's several compilations, only those for the two rungs differ in their code.
        found[entry["file"], "-DCW_HOPPER" in flags] = [entry["file"], *flags]
    return sorted(found.values())


def prepare_headers(folder: Path) -> list[str]:
    """The flags for the libraries' headers and the precompiled one, which it puts in a folder."""
    folder.mkdir()
    for name in LIBRARIES:
        (folder / name).symlink_to(Path("/usr/include") / name)
    header = folder / "precompiled.hpp"
    header.write_text("".join(f"#include <{name}>\n" for name in PRECOMPILED))
    precompile = ["-xc++-header", "-fpch-instantiate-templates", str(header), f"-o{header}.pch"]
    subprocess.run([*CLANG, *precompile], check=True)
    return [f"-isystem{folder}", "-include-pch", f"{header}.pch"]


def compiles(arguments: list[str]) -> bool:
    command = [*CLANG, "-fsyntax-only", "-xc++", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    print(result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    wanted = {Path(name).resolve() for name in sys.argv[1:]}
    jobs = int(os.environ.get("JOBS") or os.cpu_count() or 1)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as pool:
        sources = compilations(Path(scratch) / "build")
        if unknown := wanted - {Path(source[0]) for source in sources}:
            sys.exit(f".ci/macos.py: the build does not compile {min(unknown)}")
        headers = prepare_headers(Path(scratch) / "headers")
        chosen = [[*s, *headers] for s in sources if not wanted or Path(s[0]) in wanted]
        passed = list(pool.map(compiles, chosen))
    print(f"{sum(passed)} of {len(passed)} compilations for macOS passed")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
