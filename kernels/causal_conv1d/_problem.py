"""Checks a call's operands, and says what the kernels need to know about them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from klab import cuda

from .._conv.launching import VECTOR_BYTES, View, c_type, index_type, layout_of, packed, packed_filter, require_shape

WIDEST_UNROLLED = 16
# All that a plan depends on: x's layout, weight's shape and dtype, the shapes of bias, initial_states and seq_idx,
# and the activation.
Key = tuple[Any, ...]
Operands = tuple[Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None]


def prepare(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None, states: Tensor | None, ids: Tensor | None
) -> tuple[Operands, Key]:
    """The kernels' first five arguments. Only the small ones are ever copied."""
    weight, bias = packed_filter(weight, bias)
    if states is not None:
        states = (states if states.dtype is x.dtype else states.to(x.dtype)).contiguous()
    if ids is not None:
        if ids.is_floating_point():
            raise TypeError(f"seq_idx must hold integers, not {ids.dtype}")
        ids = packed(ids if ids.dtype is torch.int32 else ids.int())
    key = (
        layout_of(x),
        weight.shape,
        weight.dtype,
        None if bias is None else bias.shape,
        None if states is None else states.shape,
        None if ids is None else ids.shape,
        activation,
    )
    return (x, weight, bias, states, ids), key


@dataclass(frozen=True)
class Problem:
    x: View
    width: int
    weight_type: torch.dtype
    silu: bool
    states: bool
    packed: bool

    @classmethod
    def of(cls, key: Key, final_states: bool) -> "Problem":
        layout, weight, weight_type, bias, states, ids, activation = key
        x = View.of(layout)
        if len(x.shape) != 3:
            raise ValueError(f"x must have shape (batch, dim, length), not {x.shape}")
        batch, dim, length = x.shape
        if len(weight) != 2 or weight[0] != dim or weight[1] < 1:
            raise ValueError(f"weight must have shape ({dim}, width) with at least one tap, not {tuple(weight)}")
        require_shape("bias", bias, (dim,))
        require_shape("initial_states", states, (batch, dim, weight[1] - 1))
        require_shape("seq_idx", ids, (batch, length))
        if activation not in (None, "silu", "swish"):
            raise ValueError(f"activation must be None, 'silu' or 'swish', not {activation!r}")
        return cls(x, weight[1], weight_type, bool(activation), final_states or states is not None, ids is not None)

    @property
    def vector(self) -> int:
        return VECTOR_BYTES // self.x.dtype.itemsize

    @property
    def channel_last(self) -> bool:
        return self.x.strides[1] == 1 and self.x.strides[2] > 1

    @property
    def output_strides(self) -> tuple[int, ...]:
        _, dim, length = self.x.shape
        return (dim * length, 1, dim) if self.channel_last else (dim * length, length, 1)

    @property
    def state_shape(self) -> tuple[int, ...]:
        return (*self.x.shape[:2], self.width - 1)

    def kernel(self, file: str, name: str, views: list[View], **defines: int) -> cuda.Kernel:
        batch, dim, length = self.x.shape
        return cuda.kernel(
            Path(__file__).with_name(f"{file}.cu"),
            f"causal_conv1d_{name}",
            X=c_type(self.x.dtype),
            WEIGHT=c_type(self.weight_type),
            INDEX=index_type(batch * dim * (length + self.width), *(view.span for view in views)),
            WIDTH=self.width,
            SILU=self.silu,
            STATES=self.states,
            PACKED=self.packed,
            **defines,
        )
