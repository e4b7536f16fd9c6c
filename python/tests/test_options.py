"""The options of the kernels reach them by every route, from every function."""

from unittest import mock

import chunkwise.torch as ops
import pytest
import torch
from cases import (
    FUNCTIONS,
    assert_right,
    assert_same,
    call,
    generate,
    needs_gpu,
    run,
    small,
    tensors_for,
)
from chunkwise import _native, _passes, _shortcut

# Each way from a function to the kernels. The profiler makes a call take the registered operator.
ROUTES = {
    "eager": lambda function: function,
    "registered": lambda function: lambda *a, **k: _profiled(function, *a, **k),
    "compiled": lambda function: torch.compile(function, fullgraph=True, backend="aot_eager"),
}
WITH_OPTIONS = sorted(
    {getattr(ops, name).__name__ for name in ops.__all__} - {"path_decode", "validate_offsets"}
)


def _profiled(function, *args, **kwargs):
    with torch.autograd.profiler.profile():
        return function(*args, **kwargs)


@pytest.fixture
def options_made():
    """Lists the checkpoint_level and split_sequences of each pass that is prepared for C++."""
    _passes.prepare.cache_clear()
    _shortcut._prepare_as_given.cache_clear()
    torch.compiler.reset()
    with mock.patch.object(_native, "CudaOptions", wraps=_native.CudaOptions) as made:
        yield lambda: [call.args[:2] for call in made.call_args_list]


@pytest.mark.parametrize("name", WITH_OPTIONS)
def test_every_function_hands_on_split_sequences(name, options_made):
    layer = {"layer_idx": 0, "num_layers": 2} if "lightning" in name else {}
    getattr(ops, name)(**tensors_for(name), **layer, split_sequences=False)
    assert options_made() == [(1, False)]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("options", "split"), [({}, True), ({"split_sequences": False}, False)])
def test_both_passes_get_split_sequences(route, options, split, options_made):
    case = small("retention")
    results = run("retention", case, ROUTES[route](ops.chunk_retention), **options)
    assert [split for _, split in options_made()] == [split, split]
    assert_right("retention", case, results)


@pytest.mark.parametrize("op", FUNCTIONS)
def test_by_default_a_call_keeps_what_pays_only_for_a_backward_pass(op, options_made):
    case = small(op)
    run(op, case)
    assert options_made() == [(-1, True)] * 2
    call(op, case, scale=0.25)  # With other settings, a pass is prepared anew.
    with torch.no_grad():
        call(op, case | {"v": case["v"].requires_grad_()}, scale=0.5)
    assert options_made()[2:] == [(1, True)] * 2


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("given", "level"), [(None, -1), (0, 0), (1, 1)])
def test_both_passes_get_the_checkpoint_level(route, given, level, options_made):
    case = small("simple_gla")
    results = run("simple_gla", case, ROUTES[route](ops.chunk_simple_gla), checkpoint_level=given)
    assert options_made() == [(level, True)] * 2
    assert_right("simple_gla", case, results)


@needs_gpu
@pytest.mark.parametrize("op", FUNCTIONS)
def test_the_compiler_knows_the_size_of_what_a_split_call_keeps(op):
    torch.compiler.reset()
    case = small(op, "cuda", T=2000)
    assert_right(op, case, run(op, case, torch.compile(FUNCTIONS[op][0])))  # It checks each size.


def test_disable_recompute_is_level_0_and_the_other_hints_change_nothing(options_made):
    case = small("gated_delta_rule", flags="--offsets 0,5,70")
    hints = {"use_graph": True, "max_num_seqs": 2, "chunk_indices": torch.tensor([[0, 0], [1, 0]])}
    results = run("gated_delta_rule", case, disable_recompute=True, **hints)
    assert options_made() == [(0, True)] * 2
    assert_right("gated_delta_rule", case, results)


def test_split_sequences_is_true_or_false():
    with pytest.raises(TypeError, match="split_sequences: expected True or False, got None"):
        run("retention", small("retention"), split_sequences=None)


@needs_gpu
@pytest.mark.parametrize("length", [1, 5, 2000])  # Alone: a step, token by token, and split.
@pytest.mark.parametrize("op", FUNCTIONS)
def test_without_splitting_a_sequences_bits_are_its_own(op, length):
    batch = generate(op, "-B 1 -T 2100 -K 16 -V 32", "cuda")
    batch = {name: batch[name] for name in (*FUNCTIONS[op][1], "do")}
    offsets = torch.tensor([0, 70, 70 + length, 2100], device="cuda")
    mine = slice(70, 70 + length)
    among_others = run(op, batch | {"cu_seqlens": offsets}, split_sequences=False)
    alone = run(op, {name: x[:, mine] for name, x in batch.items()}, split_sequences=False)
    names = ["o"] if op == "path" else alone  # PaTH's gradients are sums in a varying order.
    assert_same({n: among_others[n][:, mine] for n in names}, {n: alone[n] for n in names})
