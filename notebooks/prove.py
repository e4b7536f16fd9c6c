"""Tests the exercises: each accepts its model answer, and rejects that answer with a slip in it."""

import inspect
from typing import Any

import answers
from exercises import EXERCISES, Answer, check

# For each exercise, a piece of its model answer and a likely mistake to put in its place.
SLIPS = {
    "gated_write": ("faded.T", "S.T"),
    "full_strength": ("(k @ k)", "np.linalg.norm(k)"),
    "gate_for": ("np.log(0.5)", "-0.5"),
    "wy_factors": ("T @ (b * K)", "b * (T @ K)"),
    "gated_chunk": ("(f * U)", "U"),
    "query_gradient": ("U.T)", "U.T, -1)"),
    "beta_gradient": ("-np.tril", "np.tril"),
    "key_gradient": ("(M + M.T)", "2 * M"),
    "substitution": ("L[i, :i] @ T[:i]", "L[i]"),
    "decays": ("np.tril(", "np.tri(len(g)) * ("),
    "padded_kernel": ('padded["g"][n:] = 0', ""),
    "packed_kernel": ("x[start:end]", "x[: end - start]"),
}


def with_slip(name: str) -> Answer:
    scope = vars(answers).copy()
    exec(inspect.getsource(scope[name]).replace(*SLIPS[name]), scope)
    slipped: Answer = scope[name]
    return slipped


def exercises_in(notebook: dict[str, Any]) -> None:
    """Takes the variables of a notebook that has been run."""
    names = notebook.keys() & EXERCISES.keys()
    assert len(names) >= 2, f"too few exercises: {names}"
    for name in names:
        given, model = notebook[name], getattr(answers, name)
        assert inspect.signature(given) == inspect.signature(model), f"{name}: signatures differ"
        assert (verdict := check(model)), f"{name}, the model answer: {verdict}"
        verdict = check(with_slip(name))
        assert "verdict is: wrong" in verdict.text, f"{name}, with a slip: {verdict}"
        verdict = check(given)
        is_open = verdict.text.startswith("Your turn") or "verdict is: wrong" in verdict.text
        assert is_open, f"{name}, as the notebook has it: {verdict}"
