"""The operators inside whole models."""

import inspect
import runpy

import chunkwise.torch as ops
import torch
from cases import ROOT, on_each_device
from transformers import Qwen3NextConfig, Qwen3NextForCausalLM
from transformers.models.qwen3_next import modeling_qwen3_next

REPLACEMENTS = {
    "torch_chunk_gated_delta_rule": ops.chunk_gated_delta_rule,
    "torch_recurrent_gated_delta_rule": ops.fused_recurrent_gated_delta_rule,
}


def small_qwen3_next(device):
    torch.manual_seed(0)
    config = Qwen3NextConfig(
        vocab_size=128,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=3,
        layer_types=["linear_attention", "linear_attention", "full_attention"],
        mlp_only_layers=[0, 1, 2],  # A router would turn a rounding into another choice of expert.
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=32,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=32,
        linear_value_head_dim=16,
        initializer_range=0.1,
    )
    model = Qwen3NextForCausalLM(config).to(device)
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):  # As initialized, most heads forget within a token.
            parameter.data.uniform_(-5, -1)
    return model


def train_and_decode(model, tokens):
    """The logits and gradients of a training step, and the logits of one step after a prompt."""
    model.zero_grad()
    output = model(tokens, labels=tokens)
    output.loss.backward()
    with torch.no_grad():
        cache = model(tokens[:, :-1], use_cache=True).past_key_values
        step = model(tokens[:, -1:], past_key_values=cache, use_cache=True)
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    return {"logits": output.logits.detach(), "step": step.logits} | gradients


@on_each_device
def test_qwen3_next_has_the_same_logits_and_gradients(device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = small_qwen3_next(device)
    tokens = torch.randint(128, (2, 100), device=device)
    for theirs in REPLACEMENTS:  # Where flash-linear-attention is installed, the wrapper calls it.
        in_pytorch = inspect.unwrap(getattr(modeling_qwen3_next, theirs))
        monkeypatch.setattr(modeling_qwen3_next, theirs, in_pytorch)
    expected = train_and_decode(model, tokens)

    for theirs, ours in REPLACEMENTS.items():
        monkeypatch.setattr(modeling_qwen3_next, theirs, ours)
    results = train_and_decode(model, tokens)

    errors = {name: ((results[name] - x).norm() / x.norm()).item() for name, x in expected.items()}
    print(
        f"\nlogits differ by {errors['logits']:.1e}, and nothing by over {max(errors.values()):.1e}"
    )
    assert errors["logits"] > 0, "the model did not call our operator"
    assert all(error < 1e-4 for error in errors.values()), errors  # Both are float32.


def test_a_two_layer_deltanet_learns_associative_recall():
    assert runpy.run_path(ROOT / "examples/associative_recall.py")["main"]() == 0
