"""Requests that time the variant."""

from klab.records import CaseValues, Check, Floor, Machine
from klab.worker import floor, machine, verifying
from klab.worker.operations.base import Base
from klab.worker.timing import Stopwatch


class Clocks(Base):
    _stopwatch: Stopwatch | None = None

    def machine(self) -> Machine:
        return machine.describe(self._device)

    def start_timing(self, case: CaseValues, seed: int, cache: str) -> int:
        """Warms the case up for `sample`, and returns the number of calls in a sample."""
        self._stopwatch = None
        self._stopwatch = Stopwatch.for_case(self._subject, self._subject.case(case), seed, cache)
        return self._stopwatch.calls

    def sample(self, clock: str, count: int) -> list[dict[str, float]]:
        assert self._stopwatch
        return [self._stopwatch.sample(clock) for _ in range(count)]

    def finish_timing(self, case: CaseValues) -> Check:
        """Checks what the timed calls returned."""
        assert self._stopwatch
        stopwatch, self._stopwatch = self._stopwatch, None
        return verifying.verify_timed_outputs(self._subject, self._subject.case(case), stopwatch.take_calls())

    def floor(self, case: CaseValues, cache: str) -> Floor | None:
        return floor.measure(self._subject, self._subject.case(case), cache)

    def release(self) -> None:
        """Hands device memory back, so that other workers can have it."""
        self._subject.release()
