"""Times flash-linear-attention (FLA) on the workloads and the grid of workloads.json.

    pip install torch fla-core==0.6.2
    python bench/fla.py --out fla.json

The inputs, the method and the JSON are those of chunkwise_bench, except that FLA's results are not
checked. A row has the time of the fastest of FLA's kernels in FORMS that can compute it. If they
all refuse, the row records why. A workload of PaTH also has `causal_attention_ms`: PyTorch's plain
causal attention on the same q, k and v, which is the cost that PaTH can at best come close to.

The first step compiles FLA's kernels into Triton's cache on all cores, and hardly uses the GPU. The
second tunes them afresh for each shape and times them, and needs an idle machine. The JSON is
written anew after each shape, so a run that is cut short keeps what it has measured.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import gc
import importlib.util
import itertools
import json
import multiprocessing
import os
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import torch
import torch.nn.attention
import triton
import triton.runtime
import triton.testing
from triton_cache import Builds, compile_all, rehearsal

HERE = Path(__file__).resolve().parent
FORMAT_VERSION = "1"
WARM_UP_CALLS = 5
TIMED_CALLS = 25
PASSES = ("forward", "forward_backward")
TUNING_CALLS, TUNING_MS = 7, 4  # The most that one configuration of a kernel is timed for.

# The kernels of PyTorch's scaled_dot_product_attention. They do not compute PaTH, so their times
# stand beside FLA's and never in place of it.
PLAIN_ATTENTION = ("cudnn_attention", "flash_attention")

# The functions of fla.ops that can compute each operator. A zero gate makes the gated rule plain.
# FLA's retention is its simple_gla with RetNet's decays, which it copies to the GPU at each call.
# Calling simple_gla directly spares FLA that wait. Its chunked IPLR has no backward pass, but a
# zero gate makes its DPLR (diagonal plus low rank) IPLR. Both read with a and write along b.
FORMS = {
    "delta_rule": ("chunk_delta_rule", "chunk_gated_delta_rule"),
    "gated_delta_rule": ("chunk_gated_delta_rule",),
    "iplr": ("chunk_iplr_delta_rule", "chunk_dplr_delta_rule"),
    "retention": ("chunk_simple_gla", "fused_chunk_simple_gla"),
    "based": ("fused_chunk_based", "parallel_based"),
    "path": ("parallel_path_attn", *PLAIN_ATTENTION),
    "simple_gla": ("chunk_simple_gla", "fused_chunk_simple_gla"),
}

# FLA hands some calls to these packages if they are installed.
BACKENDS = ("flash_qla", "tilelang")

Json = dict[str, Any]


@dataclass(frozen=True)
class Task:
    """One of FLA's functions, or of PLAIN_ATTENTION, on one workload."""

    workload: Json
    form: str


@dataclass(frozen=True)
class Timing:
    ms: float
    spread: float  # From the lower quartile to the upper, over the median.
    form: str
    peak_bytes: int  # Allocated during a call, its results included.


# For each of PASSES that was tried, its timing or the reason that it has none.
Outcomes = dict[str, Timing | str]


@functools.cache
def import_fla() -> Any:  # noqa: ANN401 (a module without type hints)
    """FLA, set up so that it keeps compiled kernels and no tuning."""
    sys.path.sort(key=lambda entry: Path(entry).resolve() == HERE)  # This file is not the package.
    os.environ["FLA_CACHE_RESULTS"] = "0"
    os.environ["TRITON_CACHE_AUTOTUNING"] = "0"
    triton.testing.do_bench = time_configuration
    importlib.import_module("fla.ops")
    return importlib.import_module("fla")


def read_tasks() -> list[Task]:
    """The workloads, and then the grid, whose rows workloads.cpp names alike."""
    file = json.loads((HERE / "workloads.json").read_text())
    tasks = [
        Task(workload, form) for workload in file["workloads"] for form in FORMS[workload["op"]]
    ]
    for op, line in itertools.product(FORMS, file["grid"]["lines"]):
        H, V = line["H"], line["size"]
        K = file["grid"]["fixed_K"].get(op, V)
        for B, T in line["B_T"]:
            name = f"grid/{op}/B{B}-T{T}-H{H}-K{K}-V{V}"
            workload = {"name": name, "op": op, "B": B, "T": T, "H": H, "K": K, "V": V}
            tasks += [Task(workload, form) for form in FORMS[op] if form not in PLAIN_ATTENTION]
    return tasks


def draw_inputs(workload: Json) -> dict[str, torch.Tensor]:
    """The floating-point inputs, from the harness's ordinary distribution."""
    B, T, H, K, V = (workload[size] for size in ("B", "T", "H", "K", "V"))
    HV, HQ = workload.get("HV", H), workload.get("HQ", H)
    torch.manual_seed(0)
    is_delta_rule = workload["op"].endswith("delta_rule")

    def unit(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(x, dim=-1)

    def keys(heads: int) -> torch.Tensor:
        x = torch.randn(B, T, heads, K, device="cuda")
        return (unit(x) if is_delta_rule else x).bfloat16()

    inputs = {
        "q": keys(HQ),
        "k": keys(H),
        "v": torch.randn(B, T, HV, V, device="cuda", dtype=torch.bfloat16),
    }
    if is_delta_rule:
        inputs["beta"] = torch.rand(B, T, HV, device="cuda").bfloat16()
    if workload["op"] in ("gated_delta_rule", "simple_gla"):
        rates = torch.logspace(-4, 0, HV, device="cuda")
        inputs["g"] = -torch.rand(B, T, HV, device="cuda") * rates
    if workload["op"] == "iplr":
        b, noise = (unit(torch.randn(B, T, H, K, device="cuda")) for _ in range(2))
        inputs["a"] = (-torch.rand(B, T, H, 1, device="cuda") * unit(b + 0.1 * noise)).bfloat16()
        inputs["b"] = b.bfloat16()
    if workload["op"] == "path":
        inputs["w"] = unit(torch.randn(B, T, H, K, device="cuda"))
        inputs["beta"] = 2 * torch.rand(B, T, H, device="cuda")
        if workload.get("gate"):
            inputs["g"] = torch.log(0.95 + 0.05 * torch.rand(B, T, HQ, device="cuda"))
    return {name: tensor.requires_grad_() for name, tensor in inputs.items()}


def causal_attention(form: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """One of PLAIN_ATTENTION. It wants the heads before the tokens, and a view gives it that."""
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, form.upper())):
        o = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=True, enable_gqa=q.shape[1] != k.shape[1]
        )
    return o.transpose(1, 2)


def with_repeated_keys(function: Callable[..., Any], group: int) -> Callable[..., Any]:
    """FLA's simple GLA has no grouped heads, so its caller must copy q and k for each head of v."""

    def call(q: torch.Tensor, k: torch.Tensor, **others: torch.Tensor) -> object:
        return function(q.repeat_interleave(group, 2), k.repeat_interleave(group, 2), **others)

    return call


def make_calls(task: Task) -> dict[str, Callable[[], None]]:
    """For each of PASSES, a function that queues it."""
    inputs = draw_inputs(task.workload)
    function: Callable[..., Any]
    if task.form in PLAIN_ATTENTION:
        function = functools.partial(causal_attention, task.form)
        inputs = {name: inputs[name] for name in "qkv"}
    else:
        function = getattr(import_fla().ops, task.form)
    B, T, HV, V = inputs["v"].shape
    if "simple_gla" in task.form and (group := HV // task.workload["H"]) > 1:
        function = with_repeated_keys(function, group)
    d_o = torch.randn(B, T, task.workload.get("HQ", HV), V, device="cuda", dtype=torch.bfloat16)
    arguments = dict(inputs)
    if "gated" in task.form and "g" not in inputs:
        arguments["g"] = torch.zeros(inputs["beta"].shape, device="cuda")
    if "dplr" in task.form:
        arguments["gk"] = torch.zeros_like(inputs["k"])
    if task.workload["op"] == "retention":
        heads = torch.arange(task.workload["H"], device="cuda", dtype=torch.float32)
        arguments["g_gamma"] = torch.log1p(-torch.exp2(-5 - heads))
    if "lengths" in task.workload:
        offsets = [0, *itertools.accumulate(task.workload["lengths"])]
        arguments["cu_seqlens"] = torch.tensor(offsets, device="cuda")

    def forward() -> None:
        with torch.no_grad():
            function(**arguments)

    def forward_backward() -> None:
        result = function(**arguments)
        o = result[0] if isinstance(result, tuple) else result  # Some return o alone.
        torch.autograd.grad(o, list(inputs.values()), d_o)

    return {"forward": forward, "forward_backward": forward_backward}


def time_call(call: Callable[[], None], form: str) -> Timing:
    """The median of calls queued back to back, by CUDA events."""
    for _ in range(WARM_UP_CALLS):
        call()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()

    marks = [torch.cuda.Event(enable_timing=True) for _ in range(TIMED_CALLS + 1)]
    for mark in marks:  # The first call is not timed. It keeps the GPU busy as the next is queued.
        call()
        mark.record()
    torch.cuda.synchronize()
    times = [start.elapsed_time(end) for start, end in itertools.pairwise(marks)]
    low, ms, high = statistics.quantiles(times, method="inclusive")
    return Timing(ms, (high - low) / ms, form, torch.cuda.max_memory_allocated() - held)


def time_configuration(launch: Callable[[], None], quantiles: tuple[float, ...]) -> list[float]:
    """As Triton's do_bench, on a cold L2 cache. That spends 125 ms on each of thousands."""
    gpu = triton.runtime.driver.active
    cache = gpu.get_empty_cache_for_benchmark()

    def times(calls: int) -> list[float]:
        pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(calls)]
        for start, end in pairs:
            gpu.clear_cache(cache)
            start.record()
            launch()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) for start, end in pairs]

    launch()
    found = times(1)
    found += times(int(TUNING_MS / max(found[0], TUNING_MS / (TUNING_CALLS - 1))))
    return [statistics.median_low(found)] * len(quantiles)


@functools.cache
def tuners() -> list[triton.runtime.Autotuner]:
    import_fla()
    return [x for x in gc.get_objects() if issubclass(type(x), triton.runtime.Autotuner)]


def compile_kernels(tasks: list[Task], jobs: int | None) -> None:
    builds: Builds = {}
    for task in (task for task in tasks if task.form not in PLAIN_ATTENTION):
        # A refused pass needs nothing compiled, and run_passes() will report it.
        with contextlib.suppress(Exception):
            for call in make_calls(task).values():
                with rehearsal() as needed:
                    call()
                builds |= needed
    gc.collect()
    torch.cuda.empty_cache()
    compile_all(builds, jobs)


def run_passes(task: Task) -> Outcomes:
    """Tunes and times each pass."""
    for tuner in tuners():  # FLA's tuning ignores the length and the batch.
        tuner.cache.clear()
    outcomes: Outcomes = {}
    for name, call in make_calls(task).items():
        try:
            with rehearsal():  # A refusal then comes before anything is compiled or tuned.
                call()
            outcomes[name] = time_call(call, task.form)
        except Exception as refusal:  # FLA and Triton refuse with errors of many types.
            outcomes[name] = f"{task.form}: {refusal}"
            torch.cuda.synchronize()  # This raises if the GPU has failed.
    return outcomes


def measure(tasks: list[Task]) -> Iterator[tuple[Task, Outcomes]]:
    """In another process, which is replaced if a kernel takes the GPU's context with it."""
    remaining = list(tasks)
    while remaining:
        with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
            while remaining:
                task = remaining.pop(0)
                try:
                    yield task, process.submit(run_passes, task).result()
                except RuntimeError as failure:
                    yield task, dict.fromkeys(PASSES, f"{task.form}: {failure}")
                    break


def make_row(name: str, outcomes: list[Timing | str]) -> Json:
    """One entry of Google Benchmark's JSON."""
    full_name = f"{name}/iterations:1/manual_time"
    row: Json = {
        "name": full_name,
        "run_name": full_name,
        "run_type": "iteration",
        "time_unit": "ms",
    }
    timings = [outcome for outcome in outcomes if isinstance(outcome, Timing)]
    if plain := [timing.ms for timing in timings if timing.form in PLAIN_ATTENTION]:
        row["causal_attention_ms"] = min(plain)
    timings = [timing for timing in timings if timing.form not in PLAIN_ATTENTION]
    if not timings:
        refusals = [outcome for outcome in outcomes if isinstance(outcome, str)]
        return row | {"error_occurred": True, "error_message": "; ".join(refusals)}
    best = min(timings, key=lambda timing: timing.ms)
    return row | {
        "iterations": 1,
        "real_time": best.ms,
        "cpu_time": 0.0,
        "label": best.form,
        "calls": TIMED_CALLS,
        "spread": best.spread,
        "peak_bytes": best.peak_bytes,
        "ms_by_form": {timing.form: timing.ms for timing in timings},
    }


def report(measured: Iterator[tuple[Task, Outcomes]], context: Json, out: Path | None) -> bool:
    """Prints and saves the outcomes as they come. Returns whether anything was timed."""
    by_row: dict[str, list[Timing | str]] = {}
    for task, outcomes in measured:
        for pass_name, outcome in outcomes.items():
            name = f"{task.workload['name']}/{pass_name}"
            by_row.setdefault(name, []).append(outcome)
            text = f"{outcome.ms:.3f} ms" if isinstance(outcome, Timing) else f"none ({outcome})"
            print(f"{name:68}{task.form:24}{text}", flush=True)
        if out:
            rows = list(itertools.starmap(make_row, by_row.items()))
            out.write_text(json.dumps({"context": context, "benchmarks": rows}, indent=2) + "\n")
    return any(isinstance(outcome, Timing) for row in by_row.values() for outcome in row)


def describe_machine() -> Json:
    backends = "".join(f" with {name}" for name in BACKENDS if importlib.util.find_spec(name))
    return {
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "format_version": FORMAT_VERSION,
        "implementation": f"flash-linear-attention {import_fla().__version__}{backends}",
        "card": torch.cuda.get_device_name(),
        "cuda_runtime": torch.version.cuda,
        "torch": str(torch.__version__),
        "triton": triton.__version__,
        "method": f"CUDA events, median of {TIMED_CALLS} calls",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Time FLA on chunkwise's workloads.")
    parser.add_argument("--out", type=Path, help="write the results here, as JSON")
    parser.add_argument("--filter", default="", help="only workloads whose names match this regex")
    parser.add_argument("--jobs", type=int, help="processes that compile; by default, one a core")
    parser.add_argument("--step", choices=("compile", "time"), help="only this; by default, both")
    options = parser.parse_args()

    tasks = [task for task in read_tasks() if re.search(options.filter, task.workload["name"])]
    if not tasks:
        parser.error(f"no workload matches {options.filter!r}")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    if options.out and not options.out.parent.is_dir():
        parser.error(f"--out: there is no folder {options.out.parent}")
    if options.jobs is not None and options.jobs < 1:
        parser.error(f"--jobs: expected 1 or more, got {options.jobs}")
    try:
        context = describe_machine()
    except ModuleNotFoundError as failure:
        parser.error(f"{failure}; pip install fla-core==0.6.2")

    if options.step != "time":
        compile_kernels(tasks, options.jobs)
    if options.step != "compile" and not report(measure(tasks), context, options.out):
        sys.exit("FLA ran no pass at all")


if __name__ == "__main__":
    main()
