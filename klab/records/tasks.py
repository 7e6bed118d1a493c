"""What a run over a folder of KernelBench tasks found."""

from dataclasses import dataclass, field
from statistics import geometric_mean

from klab.records.checks import Status

THRESHOLDS = (0, 0.5, 0.8, 1, 1.5, 2)


@dataclass
class TaskResult:
    task: str
    solution: str | None
    status: Status
    message: str = ""
    official: bool | None = None  # whether KernelBench's own procedure passes it
    seconds: float | None = None
    baseline_s: float | None = None
    speed_up: float | None = None
    machine: str = ""
    logged: str | None = None
    sources: dict[str, str] = field(default_factory=dict)  # each file that ran, and its hash
    resumed: bool = False  # it comes from an earlier run on the same files


@dataclass
class TaskBoard:
    results: list[TaskResult]
    tasks: int
    partial: bool = False
    notices: list[str] = field(default_factory=list)
    fast_p: dict[str, float] = field(init=False)  # the share of all tasks that are right and more than p times as fast
    speed_up: float | None = field(init=False)  # the geometric mean over those that are right

    def __post_init__(self) -> None:
        right = [result.speed_up for result in self.results if result.status.accepted]
        timed = [speed_up for speed_up in right if speed_up]
        self.fast_p = {f"{p:g}": (sum(s > p for s in timed) if p else len(right)) / self.tasks for p in THRESHOLDS}
        self.speed_up = geometric_mean(timed) if timed else None

    @property
    def exit_status(self) -> int:
        statuses = [result.status for result in self.results]
        return 1 if any(s.failed for s in statuses) else 0 if any(s.accepted for s in statuses) else 3
