"""The one call that reads `cu_seqlens` on the host."""

import operator

import torch
from torch import Tensor

from chunkwise import _native
from chunkwise._views import tensor_view


def validate_offsets(cu_seqlens: Tensor, tokens: int) -> None:
    """Raises ValueError, naming the first bad entry, unless these are offsets for `tokens` tokens.

    Offsets never decrease, and lie from 0 to `tokens`. The operators check those on the CPU, but
    never wait for a GPU, where bad offsets make the results NaN. This call does wait for the
    current stream, so it cannot be captured in a CUDA graph.
    """
    if not isinstance(cu_seqlens, Tensor):
        raise TypeError(f"cu_seqlens: expected a tensor, got {type(cu_seqlens).__name__}")
    if not (cu_seqlens.is_cuda or cu_seqlens.is_cpu):
        raise ValueError(f"cu_seqlens: expected the CPU or a CUDA device, got {cu_seqlens.device}")
    tokens = operator.index(tokens)
    if tokens < 0:
        raise ValueError(f"tokens: expected at least 0, got {tokens}")

    if cu_seqlens.is_cpu:
        _native.validate_offsets(tensor_view(cu_seqlens), tokens, 0)
        return
    with torch.cuda.device(cu_seqlens.device):
        stream = torch.cuda.current_stream().cuda_stream
        _native.validate_offsets(tensor_view(cu_seqlens), tokens, stream)
