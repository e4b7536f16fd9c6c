"""Going on from a prompt: Based's state, and PaTH's caches and decode step."""

import chunkwise
import chunkwise.torch as ops
import numpy as np
import pytest
import torch
from cases import FUNCTIONS, assert_right, assert_same, generate, needs_gpu, on_each_device, small
from chunkwise import reference
from chunkwise._passes import Settings
from chunkwise._schemas import SCHEMAS
from chunkwise._steps import STEPS

CACHES = ("k_cache", "v_cache", "g_cache")


def a_step(device="cpu", dtype="bfloat16"):
    """The inputs of a step of three sequences, and its float64 results."""
    case = generate("path_decode", f"-B 3 -T 20 -K 16 -V 24 --group 2 --dtype {dtype}", device)
    return {name: case.pop(name) for name in SCHEMAS["path_decode"].inputs}, case


def decoded(inputs, function=ops.path_decode):
    """The results of a step on copies of the caches, under their names in case files."""
    caches = {name: inputs[name].clone() for name in CACHES}
    return {"o": function(**inputs | caches)} | {f"{n}_after": x for n, x in caches.items()}


@on_each_device
def test_based_goes_on_from_its_state(device):
    case = small("based", device)
    q, k, v = map(case.get, "qkv")
    first, state = ops.chunk_based(q[:, :50], k[:, :50], v[:, :50], output_final_state=True)
    rest, state = ops.chunk_based(
        q[:, 50:], k[:, 50:], v[:, 50:], initial_state=state, output_final_state=True
    )
    assert_right("based", case, {"o": torch.cat([first, rest], dim=1), "ht": state})


@on_each_device
@pytest.mark.parametrize("flags", ["", "--no-gate"])
def test_paths_prefill_and_then_steps_equal_the_whole(flags, device):
    case = small("path", device, f"-B 2 --group 2 {flags}")
    tokens = {name: case[name] for name in FUNCTIONS["path"][1] if name in case}
    o, k_cache, g_cache = ops.path_prefill(**{name: x[:, :66] for name, x in tokens.items()})
    assert (g_cache is None) == ("g" not in case)

    caches = {
        name: torch.cat([x, torch.full_like(x[:, :4], torch.nan)], dim=1)
        for name, x in zip(CACHES, (k_cache, case["v"][:, :66], g_cache), strict=True)
        if x is not None
    }
    for t in range(66, 70):
        token = {name: x[:, t : t + 1] for name, x in tokens.items()}
        lengths = torch.full((2,), t, device=device)
        o = torch.cat([o, ops.path_decode(**token, **caches, lengths=lengths)], dim=1)
    assert_same(caches.pop("v_cache"), case["v"])
    assert_right("path", case, {"o": o, **caches})


@on_each_device
def test_a_saved_step_is_judged_with_its_caches(device):
    inputs, _ = a_step(device)
    case = inputs | decoded(inputs)
    chunkwise.save_case("right.safetensors", "path_decode", case)
    chunkwise.verify_file("right.safetensors", precision="float32").assert_passed()
    stale = case | {"k_cache_after": inputs["k_cache"]}
    chunkwise.save_case("stale.safetensors", "path_decode", stale)
    assert chunkwise.verify_file("stale.safetensors").failed


@on_each_device
def test_the_step_passes_opcheck(device):
    inputs, _ = a_step(device)
    torch.library.opcheck(STEPS["path_decode"], (*inputs.values(), *Settings()))


@on_each_device
def test_a_compiled_step_updates_the_callers_caches(device):
    inputs, _ = a_step(device)
    compiled = torch.compile(ops.path_decode, fullgraph=True, backend="aot_eager")
    assert_same(decoded(inputs, compiled), decoded(inputs))


@needs_gpu
def test_a_graph_replays_a_step_with_other_lengths():
    inputs, _ = a_step("cuda")
    decoded(inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = decoded(inputs)
    inputs["lengths"].fill_(5)
    graph.replay()
    assert_same(results, decoded(inputs))


def test_autograd_sees_that_a_step_has_changed_a_cache():
    inputs, _ = a_step()
    loss = (torch.ones(1, requires_grad=True) * inputs["k_cache"]).sum()
    with torch.inference_mode():
        decoded(inputs)  # On copies that are inference tensors, which have no version.
    ops.path_decode(**inputs)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("name", "spoil", "error", "message"),
    [
        ("q", lambda x: x.requires_grad_(), NotImplementedError, "q: it requires a gradient"),
        ("q", lambda x: x.repeat(1, 2, 1, 1), ValueError, r"q: expected shape \[B, 1, HQ, K\]"),
        ("lengths", lambda x: x + 1, ValueError, r"lengths\[0\]: .* to L - 1 = 19, got 20"),
        ("g_cache", lambda x: None, ValueError, "g_cache: expected a tensor"),
        ("v_cache", lambda x: x.mT.contiguous().mT, ValueError, "v_cache: expected a contiguous"),
    ],
)
def test_a_bad_step_is_refused_before_anything_is_written(name, spoil, error, message):
    inputs, _ = a_step()
    before = inputs["k_cache"].clone()
    with pytest.raises(error, match=message):
        ops.path_decode(**inputs | {name: spoil(inputs[name])})
    assert_same(inputs["k_cache"], before)


@pytest.mark.parametrize("order", ["C", "F"])
def test_the_numpy_step_updates_its_caches_in_place(order):
    inputs, truth = a_step(dtype="float64")
    arrays = {name: np.array(x.numpy(), order=order) for name, x in inputs.items()}
    results = reference.forward("path_decode", arrays)
    results |= {f"{name}_after": arrays[name] for name in CACHES}
    assert results.keys() == truth.keys()
    for name, x in results.items():
        np.testing.assert_allclose(x, truth[name].numpy(), rtol=0, atol=1e-12)


def test_what_a_step_cannot_do_is_refused():
    arrays = {name: x.numpy() for name, x in a_step(dtype="float64")[0].items()}
    with pytest.raises(ValueError, match="has a backward pass, got path_decode"):
        reference.backward("path_decode", arrays)
    with pytest.raises(TypeError, match="v_cache: expected an array to update in place, got list"):
        reference.forward("path_decode", arrays | {"v_cache": arrays["v_cache"].tolist()})
    arrays["k_cache"].flags.writeable = False
    with pytest.raises(ValueError, match=r"k_cache: .* got a read-only one"):
        reference.forward("path_decode", arrays)
    with pytest.raises(ValueError, match="save_case and verify_file"):
        chunkwise.verify(ops.path_decode, "path_decode")
