"""The marginal likelihoods of a batch of Gaussian processes, and their gradients in the hyperparameters."""

from collections.abc import Callable
from functools import partial

import torch
from comparison import compare, parse
from torch import Tensor

from klab import ops

flags = parse(__doc__, batch=256, points=256)
with torch.device(flags.device):
    x = torch.rand(flags.batch, flags.points, 1)
    y = (6 * x).sin() + 0.3 * torch.randn_like(x)
    identity = torch.eye(flags.points)
    # The logarithms of the length scale, the signal's variance and the noise's.
    logs = (torch.tensor([-2.0, 0.0, -2.0]).view(3, 1, 1, 1) + 0.1 * torch.randn(3, flags.batch, 1, 1)).requires_grad_()
squared_distances = (x - x.mT).square()


def step(cholesky_ex: Callable[[Tensor], tuple[Tensor, Tensor]]) -> list[Tensor]:
    length, signal, noise = logs.exp()
    factor, _ = cholesky_ex(signal * (squared_distances / (-2 * length.square())).exp() + noise * identity)
    whitened = torch.linalg.solve_triangular(factor, y, upper=False)
    likelihoods = -0.5 * whitened.square().sum((1, 2)) - factor.diagonal(dim1=1, dim2=2).log().sum(1)
    return [likelihoods.detach(), *torch.autograd.grad(likelihoods.sum(), logs)]


route = ops.explain(ops.cholesky_ex, squared_distances)
compare(flags, route, partial(step, torch.linalg.cholesky_ex), partial(step, ops.cholesky_ex), tolerance=1e-3)
