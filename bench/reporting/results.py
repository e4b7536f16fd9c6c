"""Reads the JSON of chunkwise_bench and of fla.py. docs/benchmarking.md gives the format."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from peers import workloads

FORMAT_VERSION = "1"
PASSES = {"forward": "Forward", "forward_backward": "Forward + backward"}
MILLISECONDS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3}

# The families of rows other than the workloads.
SWEEPS = {"length", "size", "decode", "serve", "rung", "normalized", "grid"}
SWEEPS |= {"crossover", "cpu", "shape"}

# Shorter names for the parts of an implementation's name.
SHORT = {
    "flash-linear-attention": "FLA",
    "with flash_qla": "+ FlashQLA",
    "with tilelang": "+ TileLang",
}

# Two runs on cards of one model differ by about this much, however steady each is.
LEAST_NOISE = 0.02


class UnusableError(Exception):
    """A file that cannot be read. The message names it, and says why."""


@dataclass(frozen=True)
class Row:
    ms: float
    numbers: dict[str, float]  # Its counters. Any may be absent.

    @property
    def rates(self) -> tuple[float, float] | None:
        """Its useful floating-point operations and bytes in a second, if it counts both."""
        flops, moved = (self.numbers.get(f"{of}_per_second", 0) for of in ("flops", "bytes"))
        return (flops, moved) if flops > 0 and moved > 0 else None

    def noise_beside(self, other: Row) -> float:
        """The largest relative difference between the two times that means nothing."""
        return max(LEAST_NOISE, self.numbers.get("spread", 0) + other.numbers.get("spread", 0))


@dataclass
class Run:
    """What one implementation did on one card, from one file or several."""

    context: dict[str, str]
    rows: dict[str, Row] = field(default_factory=dict)  # By names such as delta/d128/forward.
    failures: dict[str, str] = field(default_factory=dict)  # Why a row has no time.
    # For each other sitting that rows were copied from, how its context differs from the file's.
    sittings: list[dict[str, str]] = field(default_factory=list)

    @property
    def card(self) -> str:
        return self.context["card"]

    @property
    def label(self) -> str:
        """The implementation and its version."""
        label = self.context["implementation"]
        for long, short in SHORT.items():
            label = label.replace(long, short)
        return label

    @property
    def short_name(self) -> str:
        """The library whose kernels ran, with no version. FLA may hand a call to FlashQLA."""
        return "FlashQLA" if "FlashQLA" in self.label else self.label.split()[0]

    @property
    def build(self) -> str:
        """The same with the commit, if the file has one."""
        commit = self.context.get("commit")
        return f"{self.label} at {commit}" if commit else self.label

    @property
    def is_ours(self) -> bool:
        return self.context["implementation"].startswith("chunkwise")

    @property
    def ceilings(self) -> tuple[float, float] | None:
        """The card's measured bytes and floating-point operations in a second."""
        keys = ("copy_bytes_per_second", "matrix_flops_per_second")
        if not all(key in self.context for key in keys):
            return None
        return float(self.context[keys[0]]), float(self.context[keys[1]])

    def each_sitting(self) -> list[Run]:
        """The file's context and then each of the others, as runs with no rows."""
        return [Run(self.context | own) for own in ({}, *self.sittings)]


def listed_workloads() -> dict[str, dict[str, Any]]:
    """Those of workloads.json, by name."""
    return {workload["name"]: workload for workload in workloads.listed_workloads()}


def parse_row(repeats: list[dict[str, Any]]) -> Row:
    """The middle one of a row's repetitions."""
    chosen = sorted(repeats, key=lambda entry: entry["real_time"])[len(repeats) // 2]
    ms = chosen["real_time"] * MILLISECONDS[chosen["time_unit"]]
    if not 0 < ms < math.inf:
        raise ValueError(f"{chosen['name']} has a time of {ms}")
    return Row(ms, {key: x for key, x in chosen.items() if isinstance(x, int | float)})


def texts_in(context: dict[str, Any]) -> dict[str, str]:
    return {key: x for key, x in context.items() if isinstance(x, str)}


def parse(file: dict[str, Any]) -> Run:
    context = texts_in(file["context"])
    if (version := context.get("format_version")) != FORMAT_VERSION:
        raise ValueError(f"expected format_version {FORMAT_VERSION}, got {version}")
    for key in ("card", "implementation"):
        if key not in context:
            raise ValueError(f"its context has no {key}")
    run = Run(context)

    repeats: dict[str, list[dict[str, Any]]] = {}
    for entry in file["benchmarks"]:
        name = entry["name"].split("/iterations:")[0]
        sitting = texts_in(entry.get("context", {}))
        if sitting and sitting not in run.sittings:
            run.sittings.append(sitting)
        if entry.get("error_occurred"):
            run.failures[name] = str(entry["error_message"])
        elif entry["run_type"] == "iteration":
            repeats.setdefault(name, []).append(entry)
    run.rows = {name: parse_row(entries) for name, entries in repeats.items()}
    for rates in (each.ceilings for each in run.each_sitting()):
        if rates and not all(0 < rate < math.inf for rate in rates):
            raise ValueError(f"its card's rates are {rates}")
    return run


def read(path: Path) -> Run:
    try:
        return parse(json.loads(path.read_bytes()))
    except (KeyError, TypeError, AttributeError) as failure:
        raise UnusableError(f"{path} is not a benchmark's JSON: {failure!r}") from failure
    except (OSError, ValueError) as failure:
        raise UnusableError(f"{path}: {failure}") from failure


def read_all(paths: Iterable[Path]) -> list[Run]:
    """Files of one build on one card are joined, unless they have timed the same row."""
    runs: list[Run] = []
    for run in map(read, paths):
        for earlier in runs:
            keys = ("card", "implementation", "commit")
            same_build = all(earlier.context.get(key) == run.context.get(key) for key in keys)
            if same_build and not earlier.rows.keys() & run.rows.keys():
                earlier.context = run.context | earlier.context
                earlier.rows |= run.rows
                earlier.failures |= run.failures
                earlier.sittings += run.sittings
                break
        else:
            runs.append(run)
    return runs


def write_whole(path: Path, text: str) -> None:
    """Replaces the file only once all of the text is on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    except OSError as failure:
        partial.unlink(missing_ok=True)
        raise UnusableError(f"cannot write {path}: {failure.strerror}") from failure
