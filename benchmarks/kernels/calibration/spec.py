"""A copy that takes as long as it is told to, for calibrating `klab ab`."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Case:
    n: int = 4096


def inputs(case):
    return (torch.randn(case.n),)


def reference(x):
    return x.clone()


def cost(case):
    return {"bytes": 8 * case.n}
