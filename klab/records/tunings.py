"""What a record says about a search."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from klab.records.checks import Status
from klab.records.times import Comparison


class Outcome(StrEnum):
    CHANGED = "changed"  # the winner beat the current route in an A/B
    MENDED = "mended"  # the current route is wrong, so the fastest right candidate took its place
    KEPT = "kept"
    NO_ROUTE = "no_route"  # nothing could be both timed and verified
    OPEN = "open"  # the budget ran out, or the run was interrupted


@dataclass
class Attempt:
    """One candidate on one case. Its time comes from a few samples, and only ranks it within the search."""

    variant: str
    status: Status
    message: str = ""
    seconds: float | None = None
    samples: int = 0
    dropped: bool = False  # as a clear loser, after the first samples


@dataclass
class Tuning:
    """The search on one case."""

    label: str
    case: dict[str, Any]
    previous: str = ""  # what `auto` ran
    chosen: str = ""
    outcome: Outcome = Outcome.OPEN
    reason: str = ""  # why there is no route
    seconds: float | None = None  # of the chosen one
    comparison: Comparison | None = None  # the challenger's time over the previous route's
    challenger: str = ""
    attempts: list[Attempt] = field(default_factory=list)
    exhausted: bool = False  # no candidate worth trying is left
