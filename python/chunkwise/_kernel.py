"""A function with flash-linear-attention's (FLA's) signature, as the harness's callback."""

from __future__ import annotations

import ctypes
import inspect
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from chunkwise import _native
from chunkwise._schemas import DEFAULT_SETTINGS, Schema
from chunkwise.torch import _FLA_FUNCTIONS

if TYPE_CHECKING:
    from chunkwise._native import View, Views

_STATES = ("initial_state", "output_final_state")

# FLA's name for a setting, where it is not ours.
_FLA_SETTINGS = {"use_qk_l2norm": "use_qk_l2norm_in_kernel"}

_GUARD_BYTES = 1 << 15  # On each side of an input. Bytes of 0xff are NaN in every type.


class Kernel:
    def __init__(
        self, fn: Callable[..., Any], schema: Schema, device: torch.device | str | None = None
    ) -> None:
        if not callable(fn):
            raise TypeError(f"fn: expected a function, got {type(fn).__name__}")
        self.fn, self.schema = fn, schema
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=self.device)  # A missing device is not the function's failure.

        tensors, options = _fla_parameters(schema)
        parameters = inspect.signature(fn.forward if isinstance(fn, torch.nn.Module) else fn)
        self.keywords = set(parameters.parameters)
        kinds = [parameter.kind for parameter in parameters.parameters.values()]
        self.positional = ["q", "k", "v"]
        if not self.keywords.issuperset(tensors):
            by_position = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD) > 3
            if by_position or inspect.Parameter.VAR_KEYWORD not in kinds:
                self.positional += [name for name in tensors if not schema.inputs[name].is_optional]
        if inspect.Parameter.VAR_KEYWORD in kinds:
            self.keywords |= {*tensors, *options}
        # Where FLA returns the attention map, it has no place for a state.
        self.has_states = self.keywords >= {*_STATES} and "output_attentions" not in self.keywords

    def __call__(self, inputs: Views, results: Views, settings: dict[str, Any]) -> bool:
        """Writes the results, or returns False if the function does not support the call."""
        memory = {name: _Guarded(view, self.device) for name, view in inputs.items()}
        tensors = {name: guarded.tensor for name, guarded in memory.items()}
        leaves = {
            name: tensors[name[1:]].requires_grad_()
            for name in self.schema.gradients
            if name in results
        }

        arguments = self._arguments(tensors, results, settings)
        if "z" in results or arguments.keys() - self.keywords - {*self.positional}:
            return False

        if "g_cache" in results:  # FLA returns none, so it cannot count against the function.
            _fill_g_cache(inputs, results)
        try:
            with torch.set_grad_enabled(bool(leaves)):
                outputs = self._forward(arguments)
            for name in self.schema.outputs:
                if name in results and name != "g_cache":
                    _write(name, outputs.get(name), results[name])
            for name, gradient in _gradients(outputs, leaves, tensors).items():
                _write(name, gradient, results[name])
        except NotImplementedError:
            return False
        for name, guarded in memory.items():
            if guarded.has_changed():
                raise RuntimeError(f"it wrote in or around its input {name}")
        return True

    def _arguments(
        self, tensors: dict[str, Tensor], results: Views, settings: dict[str, Any]
    ) -> dict[str, Any]:
        """The call under FLA's names, less the options that are at their defaults."""
        arguments: dict[str, Any] = {n: tensors[n] for n in self.schema.inputs if n in tensors}
        if "h0" in arguments:
            arguments["initial_state"] = arguments.pop("h0")
        switches = {
            "output_final_state": "ht" in results,
            "output_attentions": "attn" in results,
            "use_cache": "k_cache" in results,
        }
        arguments |= {name: True for name, is_on in switches.items() if is_on}
        for name, value in settings.items():
            if name != "scale" and value != DEFAULT_SETTINGS[name]:
                arguments[_FLA_SETTINGS.get(name, name)] = value
        scale = settings["scale"]
        if "scale" in self.keywords or not math.isclose(scale, tensors["q"].shape[3] ** -0.5):
            arguments["scale"] = scale
        return arguments

    def _forward(self, arguments: dict[str, Any]) -> dict[str, Tensor]:
        if self.schema.name == "path":  # FLA takes no narrower beta there.
            arguments["beta"] = arguments["beta"].to(arguments["w"].dtype)
        second = "ht"
        if "output_attentions" in arguments or "use_cache" in arguments:
            second = "attn" if "output_attentions" in arguments else "k_cache"
        positional = [arguments.pop(name) for name in self.positional]
        returned = self.fn(*positional, **arguments)
        if isinstance(returned, tuple | list):
            return dict(zip(("o", second), returned, strict=False))
        return {"o": returned}


def _fla_parameters(schema: Schema) -> tuple[list[str], list[str]]:
    """FLA's parameters after q, k and v: the tensors in order, and the options.

    A function that takes **kwargs is trusted with these. It must name any other option, because
    FLA's own functions ignore the keywords that they lack.
    """
    if schema.name not in _FLA_FUNCTIONS:
        raise ValueError(
            f"op: expected one that FLA has a signature for, got {schema.name}. Judge its results "
            "with save_case and verify_file"
        )
    parameters = inspect.signature(_FLA_FUNCTIONS[schema.name]).parameters.values()
    names = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD][3:]
    tensors = [name for name in names if name in schema.inputs and schema.inputs[name].has_tokens]
    return tensors, [name for name in names if name not in tensors]


def _fill_g_cache(inputs: Views, results: Views) -> None:
    """Writes the reference's. That writes `o` too, which the function's own must then replace."""
    views = inputs | {name: results[name] for name in ("o", "g_cache")}
    call = _native.Call("path", views, {})
    call.run_reference(False, _native.ReferenceOptions("chunked", 64, "float64", 0))


def _gradients(
    outputs: dict[str, Tensor], leaves: dict[str, Tensor], tensors: dict[str, Tensor]
) -> dict[str, Tensor]:
    if not leaves:
        return {}
    pairs = [
        (x, tensors[f"d{name}"])
        for name, x in outputs.items()
        if f"d{name}" in tensors and isinstance(x, Tensor) and x.requires_grad
    ]
    if not pairs:
        if tensors["q"].numel() > 0:
            raise RuntimeError(
                "its results have no gradients; to test it without, pass backward=False"
            )
        return {name: torch.zeros_like(x) for name, x in leaves.items()}
    gradients = torch.autograd.grad(
        [x for x, _ in pairs],
        list(leaves.values()),
        [incoming.to(x.dtype) for x, incoming in pairs],
        materialize_grads=True,
    )
    return dict(zip(leaves, gradients, strict=True))


def _bytes_of(view: View) -> Tensor:
    """The harness's own memory, from a view's first element to its last."""
    address, dtype, _, shape, strides = view
    if 0 in shape:
        return torch.empty(0, dtype=torch.uint8)
    elements = 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_byte * (elements * getattr(torch, dtype).itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=torch.uint8)


def _laid_out(data: Tensor, view: View) -> Tensor:
    _, dtype, _, shape, strides = view
    return data.view(getattr(torch, dtype)).as_strided(shape, strides)


def _write(name: str, result: object, view: View) -> None:
    target = _laid_out(_bytes_of(view), view)
    if not isinstance(result, Tensor) or result.shape != target.shape:
        came = f"shape {list(result.shape)}" if isinstance(result, Tensor) else repr(result)
        raise RuntimeError(f"{name}: expected a tensor of shape {list(target.shape)}, got {came}")
    target.copy_(result.detach())


class _Guarded:
    """A copy of an input on the device, with its strides, and NaN around it and in its gaps."""

    def __init__(self, view: View, device: torch.device) -> None:
        guard = torch.full((_GUARD_BYTES,), 0xFF, dtype=torch.uint8)
        self.before = torch.cat([guard, _bytes_of(view), guard])
        self.memory = self.before.to(device, copy=True)
        self.tensor = _laid_out(self.memory[_GUARD_BYTES:-_GUARD_BYTES], view).detach()

    def has_changed(self) -> bool:
        return not torch.equal(self.memory.cpu(), self.before)
