"""One step of a SOAP-style optimizer: Adam in the eigenbases of each layer's gradient statistics, refreshed by QR."""

from collections.abc import Callable
from functools import partial

import torch
from comparison import compare, parse
from torch import Tensor

from klab import ops

flags = parse(__doc__, layers=48, n=512)
shape = (flags.layers, flags.n, flags.n)
with torch.device(flags.device):
    gradient, momentum, variance = torch.randn(shape), torch.randn(shape), 1 + torch.rand(shape)
    identity = torch.eye(flags.n)
statistics = identity.expand(2, *shape)  # of the rows and of the columns
bases = statistics.clone()


def step(qr: Callable[[Tensor], tuple[Tensor, Tensor]]) -> list[Tensor]:
    fresh = torch.stack([gradient @ gradient.mT, gradient.mT @ gradient]) / flags.n
    q, r = qr(statistics.lerp(fresh, 0.05) @ bases)  # one round of power iteration
    left, right = q * r.diagonal(dim1=-2, dim2=-1).sign()[..., None, :]
    second_moment = variance.lerp((left.mT @ gradient @ right).square(), 0.01)
    direction = left.mT @ momentum.lerp(gradient, 0.1) @ right / second_moment.sqrt()
    return [left @ direction @ right.mT, left, right]


compare(flags, ops.explain(ops.qr, bases), partial(step, torch.linalg.qr), partial(step, ops.qr), tolerance=1e-4)
