"""Tells whether a function or its saved results are right, and if not, where and why."""

from __future__ import annotations

import html
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from chunkwise import _native
from chunkwise._archives import read_archive
from chunkwise._schemas import schema_named
from chunkwise._views import type_name

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, repr=False)
class Report:
    """How a test ended. It is true if no check failed and one at least passed."""

    passed: int  # Checks that passed.
    declined: int  # Checks with a call that the function does not support.
    ill_conditioned: int  # Checks that could not be judged.
    failed: str | None  # The name of the check that failed.
    saved: Path | None  # The case file of that failure, after shrinking.
    text: str  # All of that in words, with the failure's diagnosis.

    def __bool__(self) -> bool:
        return self.failed is None and self.passed > 0

    def __repr__(self) -> str:
        return self.text.rstrip()

    def _repr_html_(self) -> str:
        colour = "#2da44e" if self else "#cf222e"
        style = f"border-left: 4px solid {colour}; padding-left: 1em; white-space: pre"
        style += "; font-family: monospace"  # JupyterLab's <pre> has the text's font.
        return f'<pre style="{style}">{html.escape(repr(self))}</pre>'

    def assert_passed(self) -> None:
        """Raises AssertionError with the whole text, unless the report is true."""
        __tracebackhide__ = True  # pytest shows the caller's line instead.
        if not self:
            raise AssertionError(self.text)


def verify(
    fn: Callable[..., Any],
    op: str,
    *,
    suite: Literal["hard", "quick", "decode"] = "hard",
    device: torch.device | str | None = None,
    dtype: torch.dtype | str = "bfloat16",
    precision: torch.dtype | str | None = None,
    K: int | None = None,
    V: int | None = None,
    backward: bool = True,
    deterministic: bool = True,
    seed: int = 0,
    save_in: str | os.PathLike[str] | None = "chunkwise-failures",
) -> Report:
    """Puts a PyTorch function with flash-linear-attention's signature through a suite of cases.

    It stops at the first failure, shrinks that case and saves it. `fn` declines a call that it does
    not support by raising NotImplementedError, or by having no parameter for one of its options.

    Args:
        op: The operator, as case files name it, such as "gated_delta_rule".
        device: Where the tensors are put: by default the GPU, if there is one.
        dtype: The type of q, k and v.
        precision: The type that `fn` computes in, if that is coarser.
        K: If this or V is given, no call has other head sizes.
        backward: Whether to check the gradients that autograd gets from `fn`.
        deterministic: Whether the same call must give the same bits.
        save_in: The folder for a failing case, or None. No file in it is replaced.
    """
    from chunkwise._kernel import Kernel  # It needs PyTorch.

    kernel = Kernel(fn, schema_named(op), device)
    options = _native.TestOptions(
        suite=suite,
        dtype=type_name(dtype),
        precision=None if precision is None else type_name(precision),
        K=K,
        V=V,
        backward=backward,
        states=kernel.has_states,
        deterministic=deterministic,
        seed=seed,
        save_in=save_in,
    )
    outcome = _native.test(op, kernel, options)
    return _report(outcome, outcome.text)


def verify_file(
    path: str | os.PathLike[str],
    op: str | None = None,
    *,
    scale: float | None = None,
    precision: torch.dtype | str | None = None,
    tensors: Mapping[str, str] | None = None,
    ignore: str | Iterable[str] = (),
) -> Report:
    """Judges the results in a safetensors, .npz or .pt file. The arguments overrule the file.

    Raises ValueError if the file is unusable or ambiguous.

    Args:
        tensors: The file's key for each tensor that it calls by another name, as {"ht": "state"}.
            This is the command's --tensor.
        ignore: Keys to leave unread. This is the command's --ignore.
    """
    ignored = [ignore] if isinstance(ignore, str) else list(ignore)
    given = {"op": op, "scale": scale, "precision": precision and type_name(precision)}
    overrides = {key: str(value) for key, value in given.items() if value is not None}
    try:
        outcome = _native.judge_file(path, overrides, dict(tensors or {}), ignored, read_archive)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    verdict = "wrong" if outcome.failed else "pass" if outcome.passed else "ill-conditioned"
    return _report(outcome, f"{path}: {verdict}\n{outcome.text}")


def _report(outcome: _native.Outcome, text: str) -> Report:
    saved = Path(outcome.saved) if outcome.saved else None
    counts = outcome.passed, outcome.declined, outcome.ill_conditioned
    return Report(*counts, outcome.failed or None, saved, text)
