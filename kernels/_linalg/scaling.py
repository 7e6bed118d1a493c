"""Powers of two, by which tensors can be scaled and unscaled without any rounding."""

import torch
from torch import Tensor


def exponent_of(x: Tensor) -> Tensor:
    """floor(log2 |x|), or -127 for zero and subnormals and 128 for infinity and NaN."""
    return (x.view(torch.int32) >> 23 & 255) - 127


def power_of_two(exponent: Tensor) -> Tensor:
    """2^exponent, held within the range in which it and its reciprocal are normal numbers."""
    return (exponent.clamp(-126, 126) + 127 << 23).view(torch.float32)
