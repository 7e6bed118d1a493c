"""The stopping rule of an A/B: how rounds are ordered, when workers are replaced, and when the answer is settled.

Two processes that run the same code differ by a bias that no amount of sampling removes. So a *crew* has two
workers for each side. What each differs from its twin by shows how large that bias is, and while the answer is
open, fresh crews draw it anew. Nothing here knows of processes, so tests can script the clocks.
"""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Protocol

from klab import stats
from klab.records import Verdict

A, B, TWIN_A, TWIN_B = SEATS = range(4)

_FEWEST_ROUNDS = 4  # two pairs each: the fewest that bound a median
_MOST_ROUNDS_A_LOOK = 150
_SHORTEST_STINT_S = 0.3
_LONGEST_FIRST_STINT_S = 1.5
_STINT_GROWTH = 1.25
_PRECISION = 0.2  # a win is measured to within this share of its size

Round = list[float]  # seconds a call, by seat


@dataclass(frozen=True)
class Rules:
    cache: str = "cold"
    min_effect: float = 0.005
    budget_s: float = 15
    fail_if_slower: float | None = None  # the fraction by which A may be slower than B


class Crew(Protocol):
    setup_s: float  # what `renew` is expected to take

    def time(self, seat: int) -> float | None:
        """One sample, or None once a worker has failed."""

    def renew(self) -> bool:
        """Replaces every worker by a fresh process, if it can."""


class Duel:
    """The rounds of one case."""

    def __init__(self, rules: Rules, order: random.Random, now: Callable[[], float] = time.monotonic) -> None:
        self._rules, self._order, self._now = rules, order, now
        self._crews: list[list[Round]] = [[]]
        self._looks = 1

    def run(self, crew: Crew, budget_s: float) -> None:
        deadline = self._now() + budget_s
        stint_s = min(max(_SHORTEST_STINT_S, crew.setup_s / 2), _LONGEST_FIRST_STINT_S)
        while True:
            started = self._now()
            if not self._sample(crew, min(deadline, started + stint_s)):
                return
            left_s = deadline - self._now()
            if left_s <= 0 or self._settled():
                return
            if left_s > crew.setup_s + (self._now() - started) and crew.renew():
                self._crews.append([])
                stint_s *= _STINT_GROWTH
            else:
                stint_s *= 4  # every look widens the interval, so the last crew takes few
            self._looks += 1

    @property
    def crews(self) -> list[list[Round]]:
        return [rounds for rounds in self._crews if len(rounds) >= _FEWEST_ROUNDS]

    @property
    def pairs(self) -> int:
        return 2 * sum(map(len, self.crews))

    def ratio(self) -> stats.Ratio:
        """Time of A over time of B. Its interval covers both the noise of samples and the bias of processes."""
        crews = self.crews
        rounds = [one for crew in crews for one in crew]
        sampled = stats.median_interval([one[a] / one[b] for one in rounds for a, b in ((A, B), (TWIN_A, TWIN_B))])
        effects = [(_log_ratio(crew, A, B) + _log_ratio(crew, TWIN_A, TWIN_B)) / 2 for crew in crews]
        effect = fmean(effects)
        # With a bias of variance v in each process, a crew's effect has variance v and a control 2v.
        squares = sum((one - effect) ** 2 for one in effects)
        squares += sum(control**2 / 2 for crew in crews for control in _controls(crew))
        freedom = 3 * len(crews) - 1
        error_rate = stats.ERROR_RATE / (self._looks * (self._looks + 1))  # over all looks, this sums to ERROR_RATE
        bias = stats.student_t(freedom, error_rate) * math.sqrt(squares / freedom / len(crews))
        margin = max(bias, math.log1p(noise_floor([self])))
        return stats.Ratio(math.exp(effect), sampled.low, sampled.high).widened(margin)

    def _sample(self, crew: Crew, until: float) -> bool:
        rounds = self._crews[-1]
        for _ in range(_MOST_ROUNDS_A_LOOK):
            if len(rounds) >= _FEWEST_ROUNDS and self._now() >= until:
                break
            times = [0.0] * len(SEATS)
            for pair in self._order.sample([(A, B), (TWIN_A, TWIN_B)], 2):
                for seat in self._order.sample(pair, 2):
                    if (seconds := crew.time(seat)) is None:
                        return False
                    times[seat] = seconds
            rounds.append(times)
        return True

    def _settled(self) -> bool:
        ratio, rules = self.ratio(), self._rules
        if rules.fail_if_slower is not None and ratio.low <= 1 + rules.fail_if_slower < ratio.high:
            return False
        wanted = max(rules.min_effect, _PRECISION * abs(math.log(ratio.value)))
        precise = math.log(ratio.high / ratio.low) / 2 <= wanted
        return precise and stats.verdict(ratio, rules.min_effect) != Verdict.INCONCLUSIVE


def overall(duels: Sequence[Duel]) -> stats.Ratio:
    """The geometric mean. Cases that share workers may share their bias, which averaging does not shrink."""
    if len(duels) == 1:
        return duels[0].ratio()
    shared = stats.student_t(2, stats.ERROR_RATE / 2) * math.hypot(*map(fmean, _all_controls(duels))) / 2
    return stats.geometric_mean([duel.ratio() for duel in duels]).widened(max(shared, math.log1p(noise_floor(duels))))


def noise_floor(duels: Sequence[Duel]) -> float:
    """The larger fraction by which a side differed from its twin, or would have if no errors had cancelled by luck."""
    return math.expm1(max(max(abs(sum(side)), math.hypot(*side)) / len(side) for side in _all_controls(duels)))


def _all_controls(duels: Sequence[Duel]) -> list[tuple[float, ...]]:
    return list(zip(*(_controls(crew) for duel in duels for crew in duel.crews), strict=True))


def _controls(rounds: list[Round]) -> tuple[float, float]:
    """The log ratios of A to its twin and of B to its twin, which would be zero in a perfect measurement."""
    return _log_ratio(rounds, A, TWIN_A), _log_ratio(rounds, B, TWIN_B)


def _log_ratio(rounds: list[Round], over: int, under: int) -> float:
    return median(math.log(one[over] / one[under]) for one in rounds)
