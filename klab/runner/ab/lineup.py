"""The four workers of an A/B, kept on the same inputs, the same number of calls and the same clock."""

import time
from collections.abc import Sequence
from contextlib import suppress

from klab.base.errors import OUT_OF_MEMORY
from klab.protocol import TOO_LARGE
from klab.records import Check, Result, Status
from klab.records.checks import Probe
from klab.runner import handlers
from klab.runner.client import Handler, P, R, Worker, WorkerFailure
from klab.runner.lab import Lab
from klab.runner.provenance import changed_sources
from klab.runner.sampling import Sampler

_SMALL_BYTES = 4 << 30  # a case that verifies within this much memory can be set up in every worker at once


def together(workers: Sequence[Worker], handler: Handler[P, R], /, *arguments: P.args, **keywords: P.kwargs) -> None:
    """Runs a request in all workers at once. A failure is left for a later request to meet and report."""
    for wait in [worker.post(handler, *arguments, **keywords) for worker in workers]:
        with suppress(WorkerFailure):
            wait()


def dismiss(workers: Sequence[Worker]) -> None:
    """Ends them all at once. The last takes about as long to give its memory back as the others."""
    for worker in workers[:-1]:
        worker.close(wait_s=0)
    workers[-1].close()


class WorkerLineup:
    """Times one case. `workers` are A, B, A and B; twins add their samples to the same one of the two `results`."""

    def __init__(self, lab: Lab, workers: list[Worker], results: list[Result], cache: str, start_s: float) -> None:
        self._lab, self._workers, self._results, self._cache = lab, workers, results, cache
        self._clock = "call" if lab.on_cpu else lab.kernel.clock
        self._calls: int | None = None
        self._replay = True
        self._samplers: list[Sampler] = []
        self._verified = [result.check for result in results]
        self._judged: list[list[str]] = [[], []]
        started = time.monotonic()
        self._set_up(fresh=workers[2:])
        self.setup_s = start_s + time.monotonic() - started

    @property
    def _working(self) -> bool:
        return all(result.check.status.accepted for result in self._results)

    def time(self, seat: int) -> float | None:
        samples = self._samplers[seat].sample(self._clock) if self._working else []
        return samples[0] if samples else None

    def renew(self) -> bool:
        try:
            changed = [file for worker in self._workers[:2] for file in changed_sources(self._lab, worker)]
        except WorkerFailure:
            return False  # the next sample reports it
        if changed:
            self._lab.notice(f"{changed[0]} changed during the run. The times are those of its earlier version.")
            return False
        started = time.monotonic()
        self.finish()
        dismiss(self._workers)
        if self._working:
            self._set_up(fresh=self._workers)
        self.setup_s = time.monotonic() - started
        return True

    def finish(self) -> None:
        for seat, sampler in enumerate(self._samplers):
            sampler.finish(self._judged[seat % 2])
        self._samplers = []
        checks = [result.check for result in self._results]
        stopped = [check for check in checks if check.status.failed or check.status == Status.UNAVAILABLE]
        raised = (Status.ERROR, Status.UNAVAILABLE)
        if stopped and all(check.status in raised and OUT_OF_MEMORY.search(check.message) for check in stopped):
            self._skip_as_too_large()

    def _skip_as_too_large(self) -> None:
        """Each side fitted when it was verified alone, so the lack of room for four is the fault of neither."""
        moved = self._lab.kernel.cost(self._results[0].case, "bytes")
        needed = 2 * sum(check.peak_bytes or moved for check in self._verified)
        estimate = f", up to about {needed / 1e9:,.1f} GB" * (needed >= 1e8)
        reason = f"{TOO_LARGE}: an A/B holds it in four workers at once{estimate}; klab bench needs only one"
        for result, verified in zip(self._results, self._verified, strict=True):
            result.check, result.timing = Check(Status.SKIPPED, reason, probe=Probe.MEMORY), None
            result.check.route = verified.route
        dismiss(self._workers)  # the twins still hold their inputs

    def _set_up(self, fresh: list[Worker]) -> None:
        lab, case = self._lab, self._results[0].case
        if all((result.check.peak_bytes or 0) < _SMALL_BYTES for result in self._results):
            # Only a head start on loading and compiling: a failure recurs in the Sampler, which reports it.
            together(fresh, handlers.timing.call_once, case=case, seed=lab.settings.seed)
        for seat, worker in enumerate(self._workers):
            self._samplers.append(Sampler(lab, worker, self._results[seat % 2], self._cache, self._calls))
            if not self._working:
                return
        self._calls = min(sampler.calls for sampler in self._samplers)
        for sampler in self._samplers:
            sampler.limit_calls(self._calls)
        if len({sampler.inputs_fingerprint for sampler in self._samplers}) > 1:
            lab.notice("The sides did not get the same inputs: make the spec draw them from torch's generator alone.")
        if self._clock == "device":
            self._agree_on_device_clock()

    def _agree_on_device_clock(self) -> None:
        methods = {sampler.prepare_device_clock(self._replay) for sampler in self._samplers}
        first_lineup = not any(result.timing for result in self._results)
        if None in methods and first_lineup and self._working:
            self._clock = "call"
            self._lab.notice("A side waits for the GPU inside its call, so both were timed by call time.")
        elif methods != {"graph"} and self._replay:
            self._replay = False
            self._agree_on_device_clock()
