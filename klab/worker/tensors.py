"""Walking, copying and comparing the tensors in nested inputs and outputs."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor

Fingerprint = tuple[Any, ...]

_HASHED_AT_ONCE = 1 << 22


def leaves(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple | list) else [value]


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with each tensor changed, in the order of `tensors_in`."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: map_tensors(change, item) for key, item in value.items()}
    if not isinstance(value, tuple | list):
        return value
    items = [map_tensors(change, item) for item in value]
    return getattr(value, "_make", type(value))(items)


def total_bytes(value: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(value))


def span(tensor: Tensor) -> int:
    """The elements from a tensor's first to its last, gaps included."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0


def storage_bytes(tensor: Tensor) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def copied(value: Any, margin: int = 0) -> Any:
    """A copy that keeps strides, alignment and shared storage. `margin` bytes of ones lie on each side."""
    copies: dict[int, Tensor] = {}

    def copy(tensor: Tensor) -> Tensor:
        source = storage_bytes(tensor)
        if source.data_ptr() not in copies:
            copies[source.data_ptr()] = torch.nn.functional.pad(source, (margin, margin), value=0xFF)
        offset = tensor.storage_offset() + margin // tensor.element_size()
        view = tensor.new_empty(0).set_(
            copies[source.data_ptr()].untyped_storage(), offset, tensor.shape, tensor.stride()
        )
        return view.requires_grad_(tensor.requires_grad)

    return map_tensors(copy, value)


def refilled(old: Any, new: Any) -> Any:
    """`new`, with its values moved into the tensors of `old` wherever the layouts agree."""
    homes = iter(tensors_in(old))

    def move(tensor: Tensor) -> Tensor:
        home = next(homes, None)
        if home is None or (home.shape, home.stride(), home.dtype) != (tensor.shape, tensor.stride(), tensor.dtype):
            return tensor
        flat = (span(tensor),), (1,)
        home.detach().as_strided(*flat).copy_(tensor.detach().as_strided(*flat))
        return home

    return map_tensors(move, new)


def overlap(a: Tensor, b: Tensor) -> bool:
    a_end, b_end = (tensor.data_ptr() + span(tensor) * tensor.element_size() for tensor in (a, b))
    return a.device == b.device and max(a.data_ptr(), b.data_ptr()) < min(a_end, b_end)


def pieces(tensor: Tensor, most: int) -> Iterator[tuple[slice, ...]]:
    """Indices that cut a tensor into pieces of at most `most` elements."""
    if tensor.numel() <= most:
        yield ()
    elif step := most // tensor[0].numel():
        yield from ((slice(first, first + step),) for first in range(0, len(tensor), step))
    else:
        yield from ((slice(at, at + 1), *rest) for at in range(len(tensor)) for rest in pieces(tensor[0], most))


def fingerprint(value: Any) -> Fingerprint:
    """A hash of the bits of each tensor. It stands in for a copy, for which the largest cases have no room."""
    return tuple(_hash(tensor.detach()) for tensor in tensors_in(value))


def _hash(tensor: Tensor) -> Fingerprint:
    sums = []
    for index in pieces(tensor, _HASHED_AT_ONCE) if tensor.numel() else ():
        flat = tensor[index].resolve_conj().resolve_neg().contiguous().as_strided((tensor[index].numel(),), (1,))
        words = flat.view({1: torch.uint8, 2: torch.int16}.get(flat.element_size(), torch.int32))
        sums.append((words * _odd_weights(len(words).bit_length(), words.device)[: len(words)]).sum())
    return (tuple(tensor.shape), *(torch.stack(sums).tolist() if sums else ()))


@cache
def _odd_weights(bits: int, device: torch.device) -> Tensor:
    mixed = torch.arange(1, 1 << bits, device=device) * 0x2545F4914F6CDD1D
    return (mixed ^ (mixed >> 29)) * 0x5851F42D4C957F2D | 1
