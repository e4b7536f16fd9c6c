"""The benchmark on the CPU. CHUNKWISE_BENCH names the program."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SMALL = "iplr,B=2,T=70,H=2,K=8,V=16"


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


def bench(*arguments):
    return run(os.environ["CHUNKWISE_BENCH"], "--cpu", *arguments)


def script(name, *arguments):
    return run(sys.executable, ROOT / "bench" / name, *arguments)


class InFolder(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)


class Program(InFolder):
    def test_a_shape_is_checked_and_timed_and_its_file_can_be_reported(self):
        out = self.folder / "out.json"
        self.assertEqual(bench("--shape", SMALL, f"--benchmark_out={out}").returncode, 0)
        forward, both = json.loads(out.read_text())["benchmarks"]
        for row in (forward, both):
            self.assertTrue(0 < row["error"] < 1e-5)
            self.assertAlmostEqual(row["tokens_per_second"] * row["real_time"] / 1000, 2 * 70)
        self.assertAlmostEqual(forward["flops_per_second"] / forward["tokens_per_second"], 2048)
        self.assertIn(f"shape/{SMALL}/forward_backward", script("report.py", out).stdout)

    def test_a_shape_that_does_not_fit_is_skipped_with_the_reason(self):
        result = bench("--shape", "iplr,B=99999,T=99999,H=9,K=64,V=64")
        self.assertEqual(result.returncode, 0)
        self.assertRegex(result.stdout, "skipped: it needs .* GiB of host memory")

    def test_the_sweep_times_each_call_and_fails_only_on_a_finding(self):
        result = bench("--inversions")
        for size in (64, 128):
            for passes in ("forward", "both"):
                self.assertRegex(result.stdout, rf"{size} +{passes} +1x9 H1/2 states +[1-9]")
        self.assertEqual(result.returncode, 0 if " 0 are inversions" in result.stdout else 1)

    def test_a_bad_sweep_is_refused_by_name(self):
        for flags, words in {
            ("mamba",): "expected one of delta_rule",
            ("path_decode",): "an operator with two passes",
            ("--all",): "excludes",
            ("--benchmark_filter=delta",): "none of Google Benchmark's flags",
        }.items():
            result = bench("--inversions", *flags)
            self.assertEqual(result.returncode, 2, flags)
            self.assertIn(words, result.stderr)

    def test_a_filter_checks_only_the_rows_that_it_keeps(self):
        other = "retention,B=1,T=9,H=1,K=8,V=8"
        for pattern in ("iplr", "-retention"):
            result = bench("--shape", other, "--shape", SMALL, f"--benchmark_filter={pattern}")
            self.assertIn(f"Checking shape/{SMALL}", result.stderr)
            self.assertNotIn(other, result.stderr + result.stdout)

    def test_a_bad_shape_is_refused_by_name(self):
        for shape, words in {
            "mamba,B=1": "expected one of delta_rule",
            "iplr,B=1,T=8,H=1,K=8": "a value for V",
            "iplr,B=0": "B= and a number from 1",
            "iplr,B=1,B=2": "once each",
            "iplr,HV=2": "got HV=2",
            "iplr,portable": "got portable",  # The CPU has no rungs.
            "path,gate=1": "gate with no value",
            "path,B=1,T=8,H=2,HQ=3,K=8,V=8": "each of 2 key heads",
        }.items():
            result = bench("--shape", shape)
            self.assertEqual(result.returncode, 2, shape)
            self.assertIn(words, result.stdout + result.stderr)


if __name__ == "__main__":
    unittest.main()
