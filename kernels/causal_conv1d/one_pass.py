"""Reads x once and writes y once, in CUDA: the zeros before a row are selected in registers, never stored."""

from typing import Any

import torch
from torch import Tensor

from .._conv.launching import layout_of
from ._plans import Plan, backward_plan, forward_plan
from ._problem import prepare

SPACE = {"threads": [128, 256, 512], "vectors": [1, 2, 4], "steps": [4, 8, 16], "rounds": [4, 8, 16]}


def run(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    seq_idx: Tensor | None = None,
    grad_y: Tensor | None = None,
    grad_final_states: Tensor | None = None,
    *,
    threads: int = 0,
    vectors: int = 1,
    steps: int = 0,
    rounds: int = 8,
) -> Tensor | tuple[Tensor, ...]:
    """A thread takes `vectors` × 16 bytes of a channel-first x, or `steps` steps of a channel-last one; 0 chooses."""
    if grad_y is not None:
        gradients = backward(
            x, weight, bias, activation, initial_states, seq_idx, grad_y, grad_final_states, steps=steps, rounds=rounds
        )
        return tuple(gradient for gradient in gradients if gradient is not None)
    operands, key = prepare(x, weight, bias, activation, initial_states, seq_idx)
    plan = forward_plan(key, return_final_states, threads, vectors, steps)
    kernel, grid, block, sizes, _ = plan.launch
    y = _empty_output(x, plan)
    final_states = x.new_empty(plan.state_shape) if return_final_states else None
    kernel(grid, block, *operands, y, final_states, *sizes)
    if final_states is None:
        return y
    if not grid:
        _pass_on(initial_states, final_states)
    return y, final_states


def backward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    initial_states: Tensor | None,
    seq_idx: Tensor | None,
    grad_y: Tensor,
    grad_final_states: Tensor | None = None,
    *,
    steps: int = 0,
    rounds: int = 8,
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """The gradients of x, weight, bias and initial_states. A thread takes up to `rounds` pieces of a channel."""
    operands, key = prepare(x, weight, bias, activation, initial_states, seq_idx)
    if grad_final_states is not None:
        grad_final_states = grad_final_states.to(x.dtype).contiguous()
    final_shape = None if grad_final_states is None else grad_final_states.shape
    plan = backward_plan(key, layout_of(grad_y), final_shape, steps, rounds)

    grad_x, grad_weight = _empty_output(x, plan), torch.empty_like(operands[1])
    grad_bias, grad_initial = [None if tensor is None else torch.empty_like(tensor) for tensor in operands[2:4]]
    if x.numel():
        partial = x.new_empty(plan.partial_floats, dtype=torch.float32) if plan.sum_slabs else None
        kernel, grid, block, sizes, _ = plan.launch
        outputs = (grad_x, grad_initial, grad_weight, grad_bias, partial)
        kernel(grid, block, *operands, grad_y, grad_final_states, *outputs, *sizes)
        if plan.sum_slabs:
            kernel, grid, block, sizes, _ = plan.sum_slabs
            kernel(grid, block, partial, grad_weight, grad_bias, *sizes)
    else:
        for source, gradient in ((None, grad_weight), (None, grad_bias), (grad_final_states, grad_initial)):
            if gradient is not None:
                _pass_on(source, gradient)
    return grad_x, _like(weight, grad_weight), _like(bias, grad_bias), _like(initial_states, grad_initial)


def _like(operand: Tensor | None, gradient: Any) -> Any:
    return gradient if operand is None or operand.dtype is gradient.dtype else gradient.to(operand.dtype)


def _empty_output(x: Tensor, plan: Plan) -> Tensor:
    strides = plan.output_strides
    return torch.empty_like(x) if strides is None else x.new_empty_strided(x.shape, strides)


def _pass_on(source: Tensor | None, target: Tensor) -> None:
    """A row of no steps leaves its state as it was."""
    if source is None:
        target.zero_()
    else:
        target.copy_(source.detach())
