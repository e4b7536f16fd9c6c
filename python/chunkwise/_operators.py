"""Each row of the table as two torch.library operators: chunkwise::NAME and NAME_backward.

Their arguments are the row's tensors in order, and then the Settings. A tensor that is absent, or
a result that was not asked for, is None.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _has_storage
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _set_fwd_grad_enabled

from chunkwise._passes import Results, Settings, fake_pass, run_pass
from chunkwise._refusals import (
    check_constants,
    constant_scale,
    may_have_tangents,
    refuse_batched_gradients,
    refuse_forward_mode,
    refuse_second_derivative,
)
from chunkwise._table import ROWS, Row, Spec
from chunkwise._vmap import map_over_slices

_LIBRARY = torch.library.Library("chunkwise", "DEF")
_SETTINGS_SCHEMA = (
    "float? scale, bool use_qk_l2norm, bool state_v_first, bool use_norm, bool final_state, "
    "bool extras, int checkpoint_level"
)


def _kernel(row: Row, backward: bool, *args: Any) -> Results:
    if torch.compiler.is_dynamo_compiling():  # It follows us here after a break in the graph.
        untraced: Callable[..., Results] = torch.compiler.disable(run_pass)
        return untraced(row, backward, *args)
    return run_pass(row, backward, *args)


def _autograd_kernel(row: Row, backward: bool, *args: Any) -> Results:
    """In place of torch.library.register_autograd's, which drops tangents and fails in torch.func.

    Like the kernels of PyTorch's own operators, it runs once for each level of torch.func.
    """
    if torch.compiler.is_dynamo_compiling():  # As in _kernel.
        untraced: Callable[..., Results] = torch.compiler.disable(_autograd_kernel)
        return untraced(row, backward, *args)
    count = len(args) - len(Settings._fields)
    tensors, settings = args[:count], Settings._make(args[count:])
    with enable_single_level_autograd_function():
        return _record(row.name, backward, tensors, settings)


def _define(
    name: str, arguments: str, results: str, row: Row, backward: bool
) -> Callable[..., tuple[Tensor, ...]]:
    """As torch.library.custom_op would, but its first call imports the whole compiler."""
    schema = f"{name}({arguments}, {_SETTINGS_SCHEMA}) -> ({results})"
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    for device in ("CPU", "CUDA"):
        _LIBRARY.impl(name, functools.partial(_kernel, row, backward), device)
    _LIBRARY.impl(name, functools.partial(_autograd_kernel, row, backward), "Autograd")
    _LIBRARY.impl(name, refuse_batched_gradients, "Batched")  # The vmap from before torch.func.
    operator: Callable[..., tuple[Tensor, ...]] = getattr(torch.ops.chunkwise, name).default
    torch.library.register_fake(
        operator, lambda *args: fake_pass(row, backward, *args), lib=_LIBRARY
    )
    torch.library.register_vmap(
        operator, functools.partial(map_over_slices, operator), lib=_LIBRARY
    )
    return operator


def _types(specs: dict[str, Spec], named: bool = False) -> str:
    return ", ".join(
        ("Tensor?" if spec.is_optional else "Tensor") + (f" {name}" if named else "")
        for name, spec in specs.items()
    )


def _define_forward(row: Row) -> Callable[..., tuple[Tensor, ...]]:
    arguments, results = _types(row.inputs, named=True), f"{_types(row.outputs)}, Tensor?"
    return _define(row.name, arguments, results, row, backward=False)


def _define_backward(row: Row) -> Callable[..., tuple[Tensor, ...]]:
    arguments = f"{_types(row.inputs | row.incoming, named=True)}, Tensor? saved"
    return _define(f"{row.name}_backward", arguments, _types(row.gradients), row, backward=True)


FORWARD = {op: _define_forward(row) for op, row in ROWS.items()}
BACKWARD = {op: _define_backward(row) for op, row in ROWS.items()}


# PyTorch's routes to a registered kernel and its derivative take about a microsecond for each
# argument, which is more than a small kernel runs. So the calls below take shorter ones, unless the
# compiler or anything else would notice.


def forward(op: str, tensors: Sequence[Tensor | None], settings: Settings) -> tuple[Tensor, ...]:
    """FORWARD[op](*tensors, *settings)."""
    is_compiling = torch.compiler.is_compiling()
    if is_compiling and may_have_tangents():  # The compiler does not see which tensors have them.
        refuse_forward_mode()
    if isinstance(settings.scale, Tensor):
        settings = settings._replace(scale=constant_scale(settings.scale))
    if is_compiling or torch._C._are_functorch_transforms_active() or may_have_tangents():
        return FORWARD[op](*tensors, *settings)
    if torch.is_grad_enabled():
        for x in tensors:
            if x is not None and x.requires_grad:
                return _record(op, False, tensors, settings)
    return _below_autograd(op, False, tensors, settings)


def backward(op: str, tensors: Sequence[Tensor | None], settings: Settings) -> tuple[Tensor, ...]:
    """BACKWARD[op](*tensors, *settings)."""
    if (
        torch.compiler.is_compiling()
        or torch.is_grad_enabled()
        or torch._C._are_functorch_transforms_active()
        or may_have_tangents()
    ):
        return BACKWARD[op](*tensors, *settings)
    return _below_autograd(op, True, tensors, settings)


def _below_autograd(
    op: str, backward: bool, tensors: Sequence[Tensor | None], settings: Settings
) -> tuple[Tensor, ...]:
    if _needs_dispatcher(tensors, settings.scale):
        with torch._C._AutoDispatchBelowAutograd():
            return (BACKWARD if backward else FORWARD)[op](*tensors, *settings)
    return _kernel(ROWS[op], backward, *tensors, *settings)


def _needs_dispatcher(tensors: Sequence[Any], scale: object) -> bool:
    """Whether it would do more with this call than hand it to _kernel."""
    for x in tensors:  # A ZeroTensor has no memory, and neither has a wrapper of torch.func.
        if x is not None and (
            type(x) is not Tensor or x.is_neg() or x._is_zerotensor() or not _has_storage(x)
        ):
            return True
    return bool(
        not (tensors[0].is_cuda or tensors[0].is_cpu)
        or not (scale is None or type(scale) is float)
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.autograd.profiler._is_profiler_enabled
    )


def _record(
    op: str, backward: bool, tensors: Sequence[Tensor | None], settings: Settings
) -> tuple[Tensor, ...]:
    """Runs a pass, and adds it to autograd's graph."""
    if not backward:
        check_constants(ROWS[op], tensors)
    modes = None
    if torch._C._are_functorch_transforms_active():
        modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
    apply = _apply_backward if backward else _apply_forward
    results: tuple[Tensor, ...] = apply((op, settings, modes), *tensors)
    return results


# An operator's name, its settings and, under torch.func, the caller's two modes of autograd.
_Call = tuple[str, Settings, tuple[bool, bool] | None]


def _run_inside_function(call: _Call, backward: bool, tensors: Sequence[Tensor | None]) -> Results:
    """A Function turns autograd off, but torch.func's outer levels have yet to see the call."""
    op, settings, modes = call
    if modes is None:
        return _below_autograd(op, backward, tensors, settings)
    with torch.set_grad_enabled(modes[0]), _set_fwd_grad_enabled(modes[1]):
        return _below_autograd(op, backward, tensors, settings)


class _ForwardPass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Tensor | None) -> Results:
        outputs = _run_inside_function(call, False, tensors)
        ctx.save_for_backward(*tensors, outputs[-1])
        ctx.row, ctx.settings = row, settings = ROWS[call[0]], call[1]
        ctx.set_materialize_grads(False)
        if settings.extras:
            pairs = zip(row.outputs, outputs, strict=False)
            constants = [x for n, x in pairs if x is not None and f"d{n}" not in row.incoming]
            ctx.mark_non_differentiable(*constants)
        return outputs

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor | None) -> Results:
        row, (*inputs, saved) = ctx.row, ctx.saved_tensors
        incoming = {f"d{name}": x for name, x in zip(row.outputs, output_gradients, strict=False)}
        if incoming["do"] is None:  # Only the final state was used.
            q, _, v = inputs[:3]
            incoming["do"] = q.new_zeros(*q.shape[:2], max(q.shape[2], v.shape[2]), v.shape[3])
        tensors = [*inputs, *map(incoming.get, row.incoming), saved]
        gradients = dict(zip(row.gradients, backward(row.name, tensors, ctx.settings), strict=True))
        return None, *(gradients.get(f"d{name}") for name in row.inputs)

    jvp = staticmethod(refuse_forward_mode)


class _BackwardPass(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, call: _Call, *tensors: Tensor | None) -> Results:
        return _run_inside_function(call, True, tensors)

    backward = staticmethod(refuse_second_derivative)
    jvp = staticmethod(refuse_forward_mode)


# Function.apply, less its work in Python for torch.func, whose levels come here one at a time.
_apply_forward = super(torch.autograd.Function, _ForwardPass).apply
_apply_backward = super(torch.autograd.Function, _BackwardPass).apply
