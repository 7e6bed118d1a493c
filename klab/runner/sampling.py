"""The steps of timing one variant on one case, which `bench` and `ab` put in different orders."""

import time

from klab.codec import decode
from klab.records import Check, Result, Timing
from klab.runner.client import Worker, WorkerFailure
from klab.runner.lab import Lab


class Sampler:
    """Fills in a verified result's timing. A failure on the way replaces its check and drops its times."""

    def __init__(self, lab: Lab, worker: Worker, result: Result, cache: str) -> None:
        self.worker, self.result = worker, result
        try:
            calls = worker.call("start_timing", case=result.case, seed=lab.settings.seed, cache=cache)
        except WorkerFailure as failure:
            self._fail(Check(failure.status, str(failure)))
        else:
            self._timing = Timing(*(("call", "warm") if lab.on_cpu else (lab.kernel.clock, cache)), calls)

    @property
    def working(self) -> bool:
        return self.result.check.status.accepted

    def sample(self, clock: str, count: int = 1) -> None:
        if not self.working:
            return
        try:
            samples = self.worker.call("sample", clock=clock, count=count)
        except WorkerFailure as failure:
            self._fail(Check(failure.status, f"in the timed loop, {failure}"))
            return
        timing = self._timing
        (timing.device_s if clock == "device" else timing.call_s).extend(sample["seconds"] for sample in samples)
        if clock == "call":
            timing.host_s.extend(sample["host_s"] for sample in samples)
        self.result.timing = timing

    def sample_for(self, clock: str, seconds: float, least: int, most: int) -> None:
        deadline = time.monotonic() + seconds
        for taken in range(most):
            if not self.working or (taken >= least and time.monotonic() > deadline):
                return
            self.sample(clock)

    def finish(self) -> None:
        if not self.working:
            return
        try:
            check = decode(Check, self.worker.call("finish_timing", case=self.result.case))
            self.worker.call("release")
        except WorkerFailure as failure:
            check = Check(failure.status, str(failure))
        if check.status.failed:
            self._fail(check)

    def _fail(self, check: Check) -> None:
        self.result.check, self.result.timing = check, None


def can_be_timed(lab: Lab, result: Result) -> bool:
    if result.check.emulated and result.check.status.accepted:
        lab.notice(f"{result.variant} is emulated on a CPU, so it was verified and not timed.")
    return result.check.status.accepted and not result.check.emulated
