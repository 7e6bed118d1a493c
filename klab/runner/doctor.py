"""`klab doctor`: tries each part that klab relies on."""

from dataclasses import dataclass

from klab.runner.lab import Progress


@dataclass(frozen=True)
class Finding:
    part: str
    works: bool
    detail: str
    remedy: str = ""


def examine(device: str | None, timeout_s: float, progress: Progress) -> list[Finding]:
    raise NotImplementedError
