"""The operators' schemas from core/ as plain Python values, and the shapes that follow."""

import functools
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

from chunkwise import _native

Shape = tuple[int, ...]

# Each setting of any operator, and its default.
DEFAULT_SETTINGS = _native.default_settings()

AUTOMATIC_LEVEL = -1  # The checkpoint level at which the kernels keep what pays.

_SLOTS = ("state_indices", "write_indices")


def training_level(asked: int | None) -> int:
    """The checkpoint level of a call that a backward pass will follow."""
    return AUTOMATIC_LEVEL if asked is None else asked


@dataclass(frozen=True)
class Spec:
    """One tensor of an operator. core/schema.hpp explains the fields."""

    name: str
    role: str
    axes: tuple[str, ...]
    type: str
    needs: str
    has_tokens: bool
    is_state: bool
    is_optional: bool
    is_extra: bool


@dataclass(frozen=True, eq=False)
class Schema:
    """One operator. core/schema.hpp explains the fields. The gradient of "x" is named "dx"."""

    name: str
    name_with_gate: str
    gate: str
    inputs: dict[str, Spec]  # With those that are updated in place, and without the slots.
    slots: dict[str, Spec]  # The indices into a pool, if its states may be one.
    outputs: dict[str, Spec]
    incoming: dict[str, Spec]
    gradients: dict[str, Spec]
    is_step: bool
    has_scalar_transition: bool
    saves_states: bool
    saves_output: bool

    @functools.cached_property
    def constants(self) -> list[tuple[int, str]]:
        """The position and the name of each input that has no gradient."""
        return [(i, name) for i, name in enumerate(self.inputs) if f"d{name}" not in self.gradients]

    @functools.cached_property
    def updated(self) -> list[tuple[int, str]]:
        """The position and the name of each input that is updated in place."""
        return [(i, x.name) for i, x in enumerate(self.inputs.values()) if x.role == "updated"]

    def may_save(self, checkpoint_level: int) -> bool:
        """Whether the forward pass may keep anything for the backward pass."""
        keeps_states = self.saves_states and checkpoint_level == 0
        return self.saves_output or keeps_states or checkpoint_level == AUTOMATIC_LEVEL

    def output_shapes(
        self, given: Mapping[str, Shape], *, state_v_first: bool, final_state: bool, extras: bool
    ) -> dict[str, Shape]:
        """The shape of each output that is asked for, from those of the inputs."""
        sizes = self._sizes(given)
        shapes = {}
        for name, spec in self.outputs.items():
            wanted = extras if spec.is_extra else final_state or not spec.is_state
            if not wanted or (spec.needs and spec.needs not in given):
                continue
            shape = [sizes[axis] for axis in spec.axes]
            if state_v_first and spec.is_state:
                shape[-2], shape[-1] = shape[-1], shape[-2]
            shapes[name] = tuple(shape)
        return shapes

    def _sizes(self, given: Mapping[str, Shape]) -> dict[str, int]:
        """The extent of each axis, from q, v and the offsets. C++ checks the other tensors."""
        sizes: dict[str, int] = {}
        for name in ("v", "q"):
            axes, shape = self.inputs[name].axes, given[name]
            if len(shape) != len(axes):
                raise ValueError(f"{name}: expected [{', '.join(axes)}], got shape {list(shape)}")
            sizes.update(zip(axes, shape, strict=True))
        offsets = given.get("cu_seqlens")
        if offsets is not None and (len(offsets) != 1 or offsets[0] == 0):
            raise ValueError(f"cu_seqlens: expected [N + 1], got shape {list(offsets)}")
        sizes["N"] = sizes["B"] if offsets is None else offsets[0] - 1
        sizes["F"] = (sizes["K"] + 1) * (sizes["K"] + 2) // 2
        sizes["V + 1"] = sizes["V"] + 1
        return sizes


def _schema(tensors: list[dict[str, Any]], **fields: Any) -> Schema:
    def specs(*roles: str) -> dict[str, Spec]:
        return {spec["name"]: Spec(**spec) for spec in tensors if spec["role"] in roles}

    inputs = specs("input", "updated")
    return Schema(
        inputs={name: spec for name, spec in inputs.items() if name not in _SLOTS},
        slots={name: spec for name, spec in inputs.items() if name in _SLOTS},
        outputs=specs("output"),
        incoming=specs("incoming"),
        gradients=specs("gradient"),
        **fields,
    )


SCHEMAS = {fields["name"]: _schema(**fields) for fields in _native.schemas()}


def schema_named(op: str, tensors: Container[str] = ()) -> Schema:
    """The schema for a call with these tensors. With its gate, the delta rule is the gated one."""
    if op not in SCHEMAS:
        raise ValueError(f"op: expected one of {', '.join(SCHEMAS)}; got {op!r}")
    gated = SCHEMAS.get(SCHEMAS[op].name_with_gate)
    return gated if gated and gated.gate in tensors else SCHEMAS[op]
