"""The harness on Python functions, and the cases that it saves."""

from pathlib import Path

import chunkwise
import pytest
import torch
from cases import on_each_device, run, small
from chunkwise.torch import chunk_delta_rule, chunk_retention
from safetensors.torch import load_file

QUICKLY = {"suite": "quick", "dtype": torch.float32, "K": 4, "V": 4}


def plain_retention(q, k, v, scale):
    """Written apart from the library, with autograd's gradients and none of the options."""
    t = torch.arange(q.shape[1], device=q.device)
    gamma = 1 - 2 ** (-5 - torch.arange(q.shape[2], device=q.device, dtype=torch.float64))
    decay = (gamma[:, None, None] ** (t[:, None] - t).clamp(min=0)).tril()
    scores = scale * torch.einsum("bthk,bshk->bhts", q.double(), k.double()) * decay
    return torch.einsum("bhts,bshv->bthv", scores, v.double()).to(v.dtype), None


@on_each_device
def test_a_right_function_passes_and_declines_what_it_has_no_parameter_for(device):
    report = chunkwise.verify(plain_retention, op="retention", device=device, K=4, V=4)
    assert report
    assert report.passed > 10
    assert report.declined > 10
    assert not Path("chunkwise-failures").exists()


def test_a_wrapper_is_given_flas_options():
    def wrapper(*args, **kwargs):
        return chunk_delta_rule(*args, **kwargs)

    report = chunkwise.verify(wrapper, "delta_rule", **QUICKLY)
    assert report
    assert report.declined == 0


def test_a_failure_is_shrunk_explained_and_saved():
    def forgets(q, k, v, scale):
        parts = zip(*(x.split(64, dim=1) for x in (q, k, v)), strict=True)
        return torch.cat([chunk_retention(*part, scale)[0] for part in parts], dim=1)

    report = chunkwise.verify(forgets, "retention", **QUICKLY)
    assert not report
    assert load_file(report.saved)["q"].shape[:3] == (1, 65, 1)
    assert chunkwise.verify_file(report.saved).failed
    assert "token 64" in str(report)
    assert "token 64" in report._repr_html_()
    assert "&#x27;#&#x27; wrong" in report._repr_html_()
    with pytest.raises(AssertionError, match="shrunk to"):
        report.assert_passed()


def half_the_gradient(q, k, v, scale):
    return chunk_retention(q, (k + k.detach()) / 2, v, scale)


def overwrites(q, k, v, scale):
    o = chunk_retention(q, k, v, scale)
    q.data.add_(1)
    return o


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (half_the_gradient, "dk "),
        (overwrites, "wrote in or around its input q"),
        (lambda q, k, v, scale: 1 / 0, "ZeroDivisionError"),
        (lambda q, k, v, scale: v[:, :, 0], "o: expected a tensor of shape"),
        (lambda q, k, v, scale: chunk_retention(q, k, v, scale)[0].detach(), "backward=False"),
    ],
)
def test_each_kind_of_misdeed_is_named(function, words):
    report = chunkwise.verify(function, "retention", save_in=None, **QUICKLY)
    assert report.failed == "ordinary"
    assert words in report.text
    assert report.saved is None


def test_declining_everything_is_no_pass_and_ctrl_c_is_no_failure():
    def raising(error):
        def function(q, k, v):
            raise error

        return function

    report = chunkwise.verify(raising(NotImplementedError), "retention", **QUICKLY)
    assert (bool(report), report.failed, report.passed) == (False, None, 0)
    with pytest.raises(KeyboardInterrupt):
        chunkwise.verify(raising(KeyboardInterrupt), "retention", **QUICKLY)


@on_each_device
def test_a_saved_case_has_the_same_bits_and_replaces_no_file(device):
    case = small("delta_rule", device)
    case |= run("delta_rule", case)
    case["q"] = case["q"].mT.contiguous().mT.requires_grad_()
    chunkwise.save_case("case.safetensors", "delta_rule", case)
    with pytest.raises(ValueError, match="exists"):
        chunkwise.save_case("case.safetensors", "delta_rule", case | {"o": -case["o"]})
    with pytest.raises(ValueError, match="o: expected shape"):
        chunkwise.save_case(
            "case.safetensors", "delta_rule", case | {"o": case["q"]}, overwrite=True
        )
    torch.testing.assert_close(load_file("case.safetensors", device), case, rtol=0, atol=0)
    assert [path.name for path in Path().iterdir()] == ["case.safetensors"]
