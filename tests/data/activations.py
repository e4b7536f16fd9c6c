"""Writes activations.safetensors: q, k, v and do of three attention heads of GPT-2.

    python tests/data/activations.py

It needs PyTorch, transformers and safetensors, and downloads the model. See activations.md.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"
TOKENS = 576
HEAD_SIZE = 64
# Each kind of head, as its layer and its number there, both counted from 0.
HEADS = {"sharp": (0, 1), "sink": (7, 2), "large_channel": (3, 11)}
HERE = Path(__file__).parent


def record() -> list[dict[str, Tensor]]:
    """Each layer's q, k, v and do, as [T, heads, 64]. The loss is the sum of the tokens' losses."""
    paragraphs = (HERE / "activations.txt").read_text().split("\n\n")
    text = "\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)
    ids = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids[0, : TOKENS + 1]
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()

    projections: list[Tensor] = []
    outputs: list[Tensor] = []
    for block in model.transformer.h:
        block.attn.c_attn.register_forward_hook(lambda _, __, qkv: projections.append(qkv))
        block.attn.c_proj.register_forward_pre_hook(lambda _, inputs: outputs.append(inputs[0]))
    logits = model(ids[None, :-1]).logits[0]
    loss = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="sum")

    layers = []
    for qkv, do in zip(projections, torch.autograd.grad(loss, outputs), strict=True):
        tensors = zip(("q", "k", "v", "do"), (*qkv.detach().chunk(3, dim=-1), do), strict=True)
        layers.append({name: x.reshape(TOKENS, -1, HEAD_SIZE) for name, x in tensors})
    return layers


def describe(q: Tensor, k: Tensor) -> str:
    """What makes a head hard, as means over its tokens."""
    later = torch.ones(TOKENS, TOKENS, dtype=torch.bool).triu(1)
    weights = (q @ k.T / HEAD_SIZE**0.5).masked_fill(later, -torch.inf).softmax(dim=-1)
    size, channel = k.square().mean(dim=0).sqrt().max(dim=0)
    return (
        f"top weight {weights.amax(dim=-1).mean():.2f}, weight of token 0 "
        f"{weights[:, 0].mean():.2f}, largest key channel {channel} of size {size:.1f}"
    )


def main() -> None:
    layers = record()
    tensors = {}
    for kind, (layer, head) in HEADS.items():
        chosen = {name: x[:, head] for name, x in layers[layer].items()}
        print(f"{kind}: {describe(chosen['q'], chosen['k'])}")
        tensors |= {f"{kind}.{name}": x.half().contiguous() for name, x in chosen.items()}
    save_file(tensors, HERE / "activations.safetensors")


if __name__ == "__main__":
    main()
