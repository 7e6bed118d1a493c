"""Ratios of paired times, and what may be concluded from them."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from klab.records import Verdict

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Ratio:
    value: float
    low: float
    high: float


def paired_ratio(a: Sequence[float], b: Sequence[float]) -> Ratio:
    """The median of a/b over the pairs, with the sign test's interval, which assumes no distribution."""
    ratios = sorted(x / y for x, y in zip(a, b, strict=True))
    count = len(ratios)
    outside, tail = 0, 0.5**count
    while 2 * tail <= 1 - CONFIDENCE:
        outside += 1
        tail += math.comb(count, outside) * 0.5**count
    low, high = (ratios[outside - 1], ratios[-outside]) if outside else (0.0, math.inf)
    return Ratio(statistics.median(ratios), low, high)


def geometric_mean(ratios: Sequence[Ratio]) -> Ratio:
    """Cases are sampled independently, so their uncertainties add in quadrature."""
    value = statistics.geometric_mean(ratio.value for ratio in ratios)
    if any(ratio.low == 0 for ratio in ratios):
        return Ratio(value, 0.0, math.inf)
    below = math.hypot(*(math.log(ratio.value / ratio.low) for ratio in ratios)) / len(ratios)
    above = math.hypot(*(math.log(ratio.high / ratio.value) for ratio in ratios)) / len(ratios)
    return Ratio(value, value / math.exp(below), value * math.exp(above))


def verdict(ratio: Ratio, min_effect: float) -> Verdict:
    if ratio.high < 1 / (1 + min_effect):
        return Verdict.A_FASTER
    if ratio.low > 1 + min_effect:
        return Verdict.B_FASTER
    if 1 / (1 + min_effect) <= ratio.low and ratio.high <= 1 + min_effect:
        return Verdict.EQUIVALENT
    return Verdict.INCONCLUSIVE
