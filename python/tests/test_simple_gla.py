"""What FLA's functions for simple GLA add to the operator, against plain PyTorch."""

import chunkwise.torch as ops
import pytest
import torch
from cases import on_each_device, small

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def inputs(device, flags="--group 2", T=70):
    return map(small("simple_gla", device, flags, dtype="float32", T=T).get, "qkvg")


def plain_map(q, k, g):
    """[B, HV, T, T], in float64."""
    q, k = (x.double().repeat_interleave(g.shape[2] // x.shape[2], 2) for x in (q, k))
    G = g.double().cumsum(1).transpose(1, 2)
    decays = (G[..., :, None] - G[..., None, :]).tril().exp().tril()
    return decays * torch.einsum("bthk,bshk->bhts", q, k) * q.shape[3] ** -0.5


def plain_output(q, k, v, g):
    return torch.einsum("bhts,bshv->bthv", plain_map(q, k, g), v.double()).float()


@on_each_device
def test_g_gamma_is_a_gate_for_every_token_and_has_a_gradient(device):
    q, k, v, g = inputs(device)
    g_gamma = torch.linspace(-0.5, -0.01, v.shape[2], device=device, requires_grad=True)
    o = ops.chunk_simple_gla(q, k, v, g_gamma=g_gamma)[0]
    expected = plain_output(q, k, v, g_gamma.expand_as(g))
    torch.testing.assert_close(o, expected, **CLOSE)
    gradients = [torch.autograd.grad(x.square().sum(), g_gamma) for x in (o, expected)]
    torch.testing.assert_close(*gradients, **CLOSE)


@on_each_device
def test_without_a_gate_nothing_decays(device):
    q, k, v, g = inputs(device)
    o = ops.chunk_simple_gla(q, k, v)[0]
    torch.testing.assert_close(o, plain_output(q, k, v, torch.zeros_like(g)), **CLOSE)


@on_each_device
@pytest.mark.parametrize("head_first", [False, True])
def test_lightning_attention_decays_by_head_and_layer(head_first, device):
    q, k, v, g = inputs(device, "-H 4")
    g_gamma = torch.tensor([0, -1.5, -3, -4.5], device=device)
    order = (1, 2) if head_first else (1, 1)
    given = (x.transpose(*order) for x in (q, k, v))
    o = ops.chunk_lightning_attn(*given, layer_idx=1, num_layers=4, head_first=head_first)[0]
    expected = plain_output(q, k, v, g_gamma.expand_as(g))
    torch.testing.assert_close(o.transpose(*order), expected, **CLOSE)


@on_each_device
@pytest.mark.parametrize(("T", "head_first"), [(0, False), (70, True), (520, False)])
def test_the_attention_map_has_the_decayed_scores(T, head_first, device):
    q, k, v, g = inputs(device, T=T)
    given = (x.transpose(1, 2) if head_first else x for x in (q, k, v, g))
    attn = ops.parallel_simple_gla(*given, output_attentions=True, head_first=head_first)[1]
    torch.testing.assert_close(attn, plain_map(q, k, g).float(), **CLOSE)


def test_the_attention_map_has_gradients():
    q, k, v, g = (x.requires_grad_() for x in inputs("cpu"))
    maps = ops.parallel_simple_gla(q, k, v, g, output_attentions=True)[1], plain_map(q, k, g)
    gradients = [torch.autograd.grad(x.square().sum(), (q, k, g)) for x in maps]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)


def test_bad_arguments_are_named():
    q, k, v, g = inputs("cpu")
    with pytest.raises(ValueError, match="g_gamma: expected this or g"):
        ops.chunk_simple_gla(q, k, v, g, g[0, 0])
    with pytest.raises(ValueError, match=r"g_gamma: expected shape \[4\], got \[1\]"):
        ops.chunk_simple_gla(q, k, v, g_gamma=g[0, 0, :1])
    with pytest.raises(ValueError, match="num_layers: expected 1 or more"):
        ops.chunk_lightning_attn(q, k, v, 0, 0)
    with pytest.raises(NotImplementedError, match="reverse"):
        ops.fused_recurrent_simple_gla(q, k, v, g, reverse=True)
