"""The C++ table of operators as plain Python values, and the shapes that follow from it."""

import functools
from dataclasses import dataclass

from chunkwise import _native

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Spec:
    """One tensor of an operator. harness/operators/operator.hpp explains the kinds and the axes."""

    name: str
    kind: str
    axes: tuple[str, ...]
    is_optional: bool
    is_extra: bool
    only_if_gated: bool


@dataclass(frozen=True, eq=False)
class Row:
    """One operator. The gradient of "x" is named "dx"."""

    name: str
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    incoming: dict[str, Spec]
    gradients: dict[str, Spec]
    saves_states: bool
    saves_output: bool

    @functools.cached_property
    def constants(self) -> list[tuple[int, str]]:
        """The position and the name of each input that has no gradient."""
        return [(i, name) for i, name in enumerate(self.inputs) if f"d{name}" not in self.gradients]

    def may_save(self, checkpoint_level: int) -> bool:
        """Whether the forward pass may keep anything for the backward pass."""
        return self.saves_output or (self.saves_states and checkpoint_level == 0)

    def output_shapes(
        self,
        q: Shape,
        v: Shape,
        cu_seqlens: Shape | None,
        gated: bool,
        state_v_first: bool,
        final_state: bool,
        extras: bool,
    ) -> dict[str, Shape]:
        """The shape of each output that is asked for, from those of three inputs."""
        sizes = self._sizes(q, v, cu_seqlens)
        shapes = {}
        for name, spec in self.outputs.items():
            wanted = extras if spec.is_extra else final_state or spec.kind != "state"
            if not wanted or (spec.only_if_gated and not gated):
                continue
            shape = [sizes[axis] for axis in spec.axes]
            if state_v_first and spec.kind == "state":
                shape[2], shape[3] = shape[3], shape[2]
            shapes[name] = tuple(shape)
        return shapes

    def _sizes(self, q: Shape, v: Shape, cu_seqlens: Shape | None) -> dict[str, int]:
        """The C++ call holds the other tensors to these."""
        sizes: dict[str, int] = {}
        for name, shape in (("v", v), ("q", q)):
            axes = self.inputs[name].axes
            if len(shape) != len(axes):
                raise ValueError(f"{name}: expected [{', '.join(axes)}], got shape {list(shape)}")
            sizes.update(zip(axes, shape, strict=True))
        if cu_seqlens is not None and (len(cu_seqlens) != 1 or cu_seqlens[0] == 0):
            raise ValueError(f"cu_seqlens: expected [N + 1], got shape {list(cu_seqlens)}")
        sizes["N"] = sizes["B"] if cu_seqlens is None else cu_seqlens[0] - 1
        sizes["F"] = (sizes["K"] + 1) * (sizes["K"] + 2) // 2
        sizes["moments"] = sizes["V"] + 1
        return sizes


def _row(op: _native.Operator) -> Row:
    def specs(role: str) -> dict[str, Spec]:
        return {
            t.name: Spec(
                t.name,
                t.kind.name,
                tuple(axis.name for axis in t.axes),
                t.is_optional,
                t.is_extra,
                t.only_if_gated,
            )
            for t in op.tensors
            if t.role.name == role
        }

    roles = specs("input"), specs("output"), specs("incoming"), specs("gradient")
    return Row(op.name, *roles, op.saves_states, op.saves_output)


ROWS = {op.name: _row(op) for op in _native.operators()}


def row_named(op: str, gated: bool = False) -> Row:
    """The row of an operator. As in C++, the delta rule is the gated one if it is given g."""
    if op not in ROWS:
        raise ValueError(f"op: expected one of {', '.join(ROWS)}; got {op!r}")
    return ROWS["gated_delta_rule" if gated and op == "delta_rule" else op]


@functools.cache
def flags_of(use_qk_l2norm: bool, state_v_first: bool, use_norm: bool) -> dict[str, bool]:
    return {
        "use_qk_l2norm": bool(use_qk_l2norm),
        "state_v_first": bool(state_v_first),
        "use_norm": bool(use_norm),
    }
