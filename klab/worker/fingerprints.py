"""Short stand-ins for the contents of tensors, which workers can compare without passing a tensor."""

import hashlib
from typing import Any

import torch

from klab.worker.tensors import tensors_in

_WORDS_AT_ONCE = 1 << 24
_ODD_MULTIPLIER = 0x2545F4914F6CDD1D


def fingerprint(value: Any) -> str:
    """Changes with any bit, and with the place of any element. The sums are taken on the tensors' device."""
    parts: list[Any] = []
    for tensor in tensors_in(value):
        parts.append((type(tensor).__name__, tensor.shape, tensor.dtype, tensor.device.type))
        if tensor.numel() and not tensor.is_meta:
            dense = tensor.detach().to_dense().resolve_conj().resolve_neg()
            flat = dense.reshape(-1)
            parts += [_checksum(chunk) for chunk in flat.split(_WORDS_AT_ONCE)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _checksum(chunk: torch.Tensor) -> int:
    packed = torch.empty(len(chunk), dtype=chunk.dtype, device=chunk.device).copy_(chunk)
    words = packed.view({1: torch.uint8, 2: torch.int16}.get(chunk.element_size(), torch.int32)).long()
    words += torch.arange(len(words), device=words.device) << 32
    for _ in range(2):
        words *= _ODD_MULTIPLIER
        words ^= words >> 31
    return int(words.sum())
