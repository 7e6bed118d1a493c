"""A Mamba-style block under autocast, forward and backward: project, filter causally, gate, project back.

It leaves out the selective scan, which torch does not have.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from comparison import compare, parse
from torch import Tensor, nn

from klab import ops

flags = parse(__doc__, batch=8, length=2048, dim=768, width=4)
inner = 2 * flags.dim
with torch.device(flags.device):
    hidden, grad_output = torch.randn(2, flags.batch, flags.length, flags.dim)
    widen, narrow = nn.Linear(flags.dim, 2 * inner, bias=False), nn.Linear(inner, flags.dim, bias=False)
    conv = nn.Conv1d(inner, inner, flags.width, padding=flags.width - 1, groups=inner)
leaves = [hidden.clone().requires_grad_(), widen.weight, narrow.weight, *conv.parameters()]


def filter_with_torch(x: Tensor) -> Tensor:
    return F.silu(conv(x)[..., : flags.length])


def filter_with_klab(x: Tensor) -> Tensor:
    return ops.causal_conv1d(x, conv.weight.squeeze(1), conv.bias, activation="silu")


def step(apply_filter: Callable[[Tensor], Tensor]) -> list[Tensor]:
    with torch.autocast(hidden.device.type, torch.bfloat16):
        x, gate = widen(leaves[0]).chunk(2, dim=2)
        output = narrow(apply_filter(x.mT).mT * F.silu(gate))
    return [output.detach(), *torch.autograd.grad(output, leaves, grad_output)]


filtered = hidden.new_empty(flags.batch, flags.length, inner, dtype=torch.bfloat16).mT
route = ops.explain(ops.causal_conv1d, filtered, conv.weight.squeeze(1), conv.bias, activation="silu")
compare(flags, route, partial(step, filter_with_torch), partial(step, filter_with_klab), tolerance=3e-2)
