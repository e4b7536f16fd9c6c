"""What a call costs the host, beyond an operator that does nothing. `pytest -s` shows it."""

import subprocess
import sys
import time

import pytest
import torch
from cases import FUNCTIONS, RAW, generate, needs_gpu, on_each_device, options_for
from chunkwise.torch import fused_recurrent_gated_delta_rule, fused_recurrent_kda

EMPTY = """
@torch.library.custom_op("host_time::empty", mutates_args=())
def empty(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(v)
empty.register_autograd(lambda ctx, do: (None, None, do))
"""

# The calls that may miss the target, by (op, T, training), with the most that docs/python.md gives.
# Such a call is an expected failure up to 1.2 times that, and a real failure beyond.
KNOWN_MISSES = {("path", 256, False): 30, ("path", 256, True): 39}


@on_each_device
def test_the_first_call_takes_under_a_second(device):
    code = f"""import time, torch
{EMPTY}
x = torch.zeros(1, 128, 2, 64, dtype=torch.bfloat16, device="{device}")
empty(x, x, x).cpu()
start = time.perf_counter()
from chunkwise.torch import chunk_delta_rule
chunk_delta_rule(x, x, x, x[..., 0])[0].cpu()
print(time.perf_counter() - start)
"""
    seconds = float(subprocess.check_output([sys.executable, "-c", code]))
    print(f"\nthe import and the first call on {device}: {seconds:.2f} s")
    assert seconds < 1


@pytest.fixture(scope="module")
def empty():
    scope = {"torch": torch}
    exec(EMPTY, scope)
    return scope["empty"]


def microseconds(function, *args):
    """Of a call, in a batch that is short enough for the GPU's queue to take without waiting."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(20):
        function(*args)
    return (time.perf_counter() - start) / 20 * 1e6


def least_times(calls, are_fast_enough):
    """Each call's fastest batch. A call is a function and its arguments, and they take turns.

    A shared host can take 1.5 times as long for seconds on end, so a miss is timed for up to 5 s.
    """
    batches, deadline = [], time.monotonic() + 5
    while True:
        batches += [[microseconds(*call) for call in calls] for _ in range(100)]
        least = [*map(min, zip(*batches, strict=True))]
        if are_fast_enough(*least) or time.monotonic() > deadline:
            return least


@needs_gpu
@pytest.mark.parametrize(("T", "training"), [(1, False), (256, False), (256, True)])
@pytest.mark.parametrize("op", FUNCTIONS)
def test_a_later_call_takes_at_most_30_microseconds(op, T, training, empty):
    function, names = FUNCTIONS[op]
    case = generate(op, f"-T {T} --forward-only", "cuda")
    args = [case[name].requires_grad_(training) for name in names]
    calls = [(function, *args), (empty, *args[:3])]
    ours, baseline = least_times(calls, lambda ours, baseline: ours - baseline <= 30)
    print(
        f"\n{op}, {T=}, {training=}: {ours:.1f} us, which is {ours - baseline:.1f} more than an "
        f"empty operator's {baseline:.1f}"
    )
    extra = ours - baseline
    if 30 < extra <= 1.2 * KNOWN_MISSES.get((op, T, training), 0):
        pytest.xfail(f"PaTH's chunked form makes several launches, and took {extra:.0f} us")
    assert extra <= 30


@needs_gpu
@pytest.mark.parametrize("with_out", [False, True])
@pytest.mark.parametrize("op", ["gated_delta_rule", "kda"])
def test_a_pooled_step_takes_at_most_35_microseconds_in_all(op, with_out):
    """A server's whole call: raw gates and betas, q and k not yet normalized, a V-first pool."""
    function = fused_recurrent_kda if op == "kda" else fused_recurrent_gated_delta_rule
    case = generate(op, "-B 2 -T 1 -K 128 -V 128 --use-gate-in-kernel --forward-only", "cuda")
    arguments = {name: case[name] for name in ("q", "k", "v", "g", "beta", "A_log", "dt_bias")}
    arguments |= options_for(RAW[op]) | {"state_v_first": True}
    arguments["initial_state"] = torch.zeros(4, case["v"].shape[2], 128, 128, device="cuda")
    arguments["state_indices"] = torch.tensor([3, 1], dtype=torch.int32, device="cuda")
    if with_out:
        arguments["out"] = torch.empty_like(case["v"])
    with torch.no_grad():
        [ours] = least_times([(lambda: function(**arguments),)], lambda ours: ours <= 35)
    print(f"\n{op}, a pooled step, {with_out=}: {ours:.1f} us in all")
    assert ours <= 35
