"""Each row of the table as two torch.library operators: chunkwise::NAME and NAME_backward.

Their arguments are the row's tensors in order, and then the Settings. A tensor that is absent, or
a result that was not asked for, is None.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from chunkwise._passes import Results, Settings, fake_pass, run_pass
from chunkwise._table import ROWS, Row, Spec

_LIBRARY = torch.library.Library("chunkwise", "DEF")
_SETTINGS_SCHEMA = (
    "float? scale, bool use_qk_l2norm, bool state_v_first, bool use_norm, bool final_state, "
    "bool extras, int checkpoint_level"
)


def _remember(
    ctx: Any, row: Row, tensors: Sequence[Tensor | None], settings: Settings, output: Results
) -> None:
    ctx.save_for_backward(*tensors, output[-1])
    ctx.row, ctx.settings = row, settings
    ctx.set_materialize_grads(False)
    if settings.extras:
        pairs = zip(row.outputs, output, strict=False)
        constants = [x for name, x in pairs if x is not None and f"d{name}" not in row.incoming]
        ctx.mark_non_differentiable(*constants)


def _differentiate(ctx: Any, *output_gradients: Tensor | None) -> Results:
    """The gradient of each of the operator's tensors."""
    row, (*inputs, saved) = ctx.row, ctx.saved_tensors
    incoming = {f"d{name}": x for name, x in zip(row.outputs, output_gradients, strict=False)}
    if incoming["do"] is None:  # Only the final state was used.
        q, _, v = inputs[:3]
        incoming["do"] = q.new_zeros(*q.shape[:2], max(q.shape[2], v.shape[2]), v.shape[3])
    tensors = [*inputs, *map(incoming.get, row.incoming), saved]
    gradients = dict(zip(row.gradients, backward(row.name, tensors, ctx.settings), strict=True))
    return tuple(gradients.get(f"d{name}") for name in row.inputs)


def _refuse_second_derivative(*_: object) -> NoReturn:
    raise NotImplementedError("chunkwise's operators have no second derivatives")


def _kernel(row: Row, backward: bool, *args: Any) -> Results:
    if torch.compiler.is_dynamo_compiling():  # It follows us here after a break in the graph.
        untraced: Callable[..., Results] = torch.compiler.disable(run_pass)
        return untraced(row, backward, *args)
    return run_pass(row, backward, *args)


def _define(
    name: str, arguments: str, results: str, row: Row, backward: bool
) -> Callable[..., tuple[Tensor, ...]]:
    """As torch.library.custom_op would, but its first call imports the whole compiler."""
    schema = f"{name}({arguments}, {_SETTINGS_SCHEMA}) -> ({results})"
    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    for device in ("CPU", "CUDA"):
        _LIBRARY.impl(name, functools.partial(_kernel, row, backward), device)
    operator: Callable[..., tuple[Tensor, ...]] = getattr(torch.ops.chunkwise, name).default
    torch.library.register_fake(
        operator, lambda *args: fake_pass(row, backward, *args), lib=_LIBRARY
    )
    return operator


def _types(specs: dict[str, Spec], named: bool = False) -> str:
    return ", ".join(
        ("Tensor?" if spec.is_optional else "Tensor") + (f" {name}" if named else "")
        for name, spec in specs.items()
    )


def _define_forward(row: Row) -> Callable[..., tuple[Tensor, ...]]:
    arguments, results = _types(row.inputs, named=True), f"{_types(row.outputs)}, Tensor?"
    operator = _define(row.name, arguments, results, row, backward=False)

    def remember(ctx: Any, inputs: Sequence[Any], output: Results) -> None:
        count = len(row.inputs)
        _remember(ctx, row, inputs[:count], Settings._make(inputs[count:]), output)

    torch.library.register_autograd(
        operator,
        lambda ctx, *gradients: _differentiate(ctx, *gradients) + (None,) * len(ctx.settings),
        setup_context=remember,
        lib=_LIBRARY,
    )
    return operator


def _define_backward(row: Row) -> Callable[..., tuple[Tensor, ...]]:
    arguments = f"{_types(row.inputs | row.incoming, named=True)}, Tensor? saved"
    operator = _define(f"{row.name}_backward", arguments, _types(row.gradients), row, backward=True)
    torch.library.register_autograd(operator, _refuse_second_derivative, lib=_LIBRARY)
    return operator


FORWARD = {op: _define_forward(row) for op, row in ROWS.items()}
BACKWARD = {op: _define_backward(row) for op, row in ROWS.items()}


# PyTorch's routes to a registered kernel and its derivative take about a microsecond for each
# argument, which is more than a small kernel runs. So the calls below take shorter ones, unless the
# compiler or anything else would notice.


def forward(op: str, tensors: Sequence[Tensor | None], settings: Settings) -> tuple[Tensor, ...]:
    """FORWARD[op](*tensors, *settings)."""
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return FORWARD[op](*tensors, *settings)
    if torch.is_grad_enabled():
        for x in tensors:
            if x is not None and x.requires_grad:
                return _differentiably((op, settings), *tensors)
    return _below_autograd(op, False, tensors, settings)


def backward(op: str, tensors: Sequence[Tensor | None], settings: Settings) -> tuple[Tensor, ...]:
    """BACKWARD[op](*tensors, *settings)."""
    if torch.compiler.is_compiling() or torch.is_grad_enabled():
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
    for x in tensors:
        if x is not None and (type(x) is not Tensor or x.is_neg()):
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


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[str, Settings], *tensors: Tensor | None) -> Results:
        op, settings = call
        outputs = _below_autograd(op, False, tensors, settings)
        _remember(ctx, ROWS[op], tensors, settings, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor | None) -> Results:
        return None, *_differentiate(ctx, *output_gradients)


# _Differentiable.apply, less its work in Python for torch.func.
_differentiably: Callable[..., tuple[Tensor, ...]] = super(
    torch.autograd.Function, _Differentiable
).apply
