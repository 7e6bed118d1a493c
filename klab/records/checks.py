"""What a record says about being right."""

from dataclasses import dataclass, field
from enum import StrEnum


class Status(StrEnum):
    PASS = "pass"
    KNOWN_LIMIT = "known_limit"
    WRONG = "wrong"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    SKIPPED = "skipped"
    UNAVAILABLE = "unavailable"

    @property
    def accepted(self) -> bool:
        return self in (Status.PASS, Status.KNOWN_LIMIT)

    @property
    def failed(self) -> bool:
        return self in (Status.WRONG, Status.ERROR, Status.CRASH, Status.TIMEOUT)


@dataclass
class Gate:
    """One accuracy test, at the place where it came nearest to failing."""

    name: str
    share: float  # error over bound: at most 1 passes
    error: float
    bound: float
    where: list[int]
    decides: bool = True
    reference_share: float | None = None

    @property
    def tier(self) -> str:
        """`strict` for a gate named `strict: residual`."""
        return self.name.partition(":")[0]

    @property
    def passed(self) -> bool:
        return self.share <= 1


@dataclass
class Check:
    """Whether a variant is right on one case."""

    status: Status
    message: str = ""
    route: str | None = None  # the variant that `auto` chose
    emulated: bool = False
    gates: list[Gate] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    own_kernels: list[str] = field(default_factory=list)  # CUDA C++ and Triton kernels that it launched
    first_call_s: float | None = None
    peak_bytes: int | None = None  # device memory of the whole check, inputs included
    output: str = ""  # the end of what the kernel printed

    def share(self, tier: str) -> float | None:
        return max((gate.share for gate in self.gates if gate.tier == tier), default=None)
