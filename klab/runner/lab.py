"""What every command that runs kernels shares: its settings, workers, cases and record."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType

from klab.base.errors import MissingError
from klab.base.workspace import Workspace, git
from klab.catalog.cases import Selection, unique
from klab.catalog.variants import VariantRef, parse_variant
from klab.protocol import TOO_LARGE, Gradients, Opening
from klab.records import CaseValues, Check, Record, Result, Status
from klab.records.checks import Depth, Probe
from klab.runner import handlers
from klab.runner.client import Worker, WorkerFailure
from klab.runner.processes import META_SHAPES, ForkServer, shared_fork_server
from klab.runner.progress import Progress
from klab.runner.unused_code import UnusedCode

_KEPT_OUTPUT_LINES = 20
_KEPT_OUTPUT_CHARACTERS = 2000


@dataclass(frozen=True)
class Settings:
    device: str | None = None
    seed: int = 0
    timeout_s: float = 120
    note: str = ""
    full_size: bool = False
    arguments: list[str] = field(default_factory=list)
    backward: bool = False


class Lab:
    """A context manager: leaving it ends every worker."""

    def __init__(
        self,
        command: str,
        workspace: Workspace,
        selection: Selection,
        settings: Settings,
        progress: Progress,
    ) -> None:
        self.workspace, self.selection, self.settings, self.progress = (workspace, selection, settings, progress)
        self.kernel = selection.kernel
        started = datetime.now(UTC).isoformat(timespec="seconds")
        self.record = Record(
            command, self.kernel.name, [], settings.arguments, started, settings.seed, note=settings.note
        )
        self.record.notices += self.kernel.remarks
        self.record.backward = settings.backward
        unasked = Gradients.WHERE_REQUIRED if command == "verify" else Gradients.NEVER
        self._gradients = Gradients.ALWAYS if settings.backward else unasked
        if commit := git(workspace.root, "rev-parse", "--short", "HEAD"):
            self.record.commit = commit.decode().strip()
        try:
            self._scratch = tempfile.TemporaryDirectory(prefix="klab-", ignore_cleanup_errors=True)
        except OSError as error:
            raise MissingError(f"klab needs a temporary folder ({error}). Set TMPDIR to one with room.") from None
        self.scratch = Path(self._scratch.name)
        self.function_files: dict[str, Path] = {}  # by label, for the variants that were given as functions
        self._workers: list[Worker] = []
        self._unused_code = UnusedCode(self.worker, selection, settings.seed)
        progress.measuring(self.record)

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for worker in self._workers:
            worker.close(wait_s=0 if error else 1)
        self._scratch.cleanup()

    @property
    def fork_server(self) -> ForkServer:
        # Every worker of a problem sizes it up on meta tensors.
        return shared_fork_server(META_SHAPES) if self.kernel.source.problem else shared_fork_server()

    def variant(self, typed: str) -> VariantRef:
        return parse_variant(typed, self.kernel.source, self.scratch, self.function_files)

    def variants(self, typed: Sequence[str]) -> list[VariantRef]:
        refs = list(map(self.variant, typed))
        self.record.variants = [ref.label for ref in refs]
        return refs

    def worker(
        self, variant: VariantRef | None, *, prefix: Sequence[str] = (), environment: Mapping[str, str] | None = None
    ) -> Worker:
        """A worker of its own for `variant`. It starts with its first request."""
        any_size = self.settings.full_size or self.selection.sized
        opening = Opening(self.settings.device, self.kernel.source, variant, any_size, self._gradients)
        stack_file = self.scratch / f"stack-{len(self._workers)}"
        worker = Worker(
            self.fork_server, opening, stack_file, self.settings.timeout_s, prefix=prefix, environment=environment
        )
        self._workers.append(worker)
        return worker

    def identify_machine(self, worker: Worker) -> None:
        self.record.machine = worker.call(handlers.timing.describe_machine)

    @property
    def on_cpu(self) -> bool:
        assert self.record.machine, "identify_machine comes first"
        return self.record.machine.device == "cpu"

    def notice(self, text: str) -> None:
        if text not in self.record.notices:
            self.record.notices.append(text)

    def cases(self, more: Sequence[CaseValues] = ()) -> list[CaseValues]:
        """The cases that the flags select from the suite and `more`, at sizes that this device can run."""
        kernel, selection = self.kernel, self.selection
        if not self.on_cpu or self.settings.full_size:
            return selection.cases([*kernel.suite, *more])
        if kernel.cpu_suite and not selection.sized:
            self.notice("On a CPU, CPU-sized cases ran in place of the suite; --full-size runs the suite itself.")
        asked = selection.cases([*(kernel.cpu_suite or kernel.suite), *more])
        sized = [kernel.cpu_sized(case) for case in asked]
        for case, smaller in zip(asked, sized, strict=True):
            if smaller != case:
                self.notice(
                    f"On a CPU, {kernel.label(smaller)} ran in place of {kernel.label(case)} (see --full-size)."
                )
        return unique(sized)

    def unsupported(self, worker: Worker, cases: Sequence[CaseValues]) -> list[Check | None]:
        """For each case, what keeps the variant from running it."""
        try:
            reasons = worker.call(handlers.checks.unsupported, list(cases))
        except WorkerFailure as failure:
            return [Check(failure.status, str(failure)) for _ in cases]
        checks = [Check(Status.SKIPPED, reason) if reason else None for reason in reasons]
        too_large = [check for check in checks if check and check.message.startswith(TOO_LARGE)]
        for check in too_large:
            check.probe = Probe.MEMORY
        if too_large:
            self.notice(f"Skipped {len(too_large)} of {len(cases)} cases as {TOO_LARGE}.")
        return checks

    def verify(self, worker: Worker, case: CaseValues, depth: Depth = Depth.TIMED, only_if_free: bool = False) -> Check:
        try:
            check = worker.call(handlers.checks.verify, case, self.settings.seed, depth, only_if_free)
        except WorkerFailure as failure:
            check = Check(failure.status, str(failure), probe=failure.probe)
        assert worker.opening.variant
        check = self._unused_code.judged(check, worker.opening.variant, case, self.on_cpu, self.settings.full_size)
        printed = "\n".join(worker.take_output().splitlines()[-_KEPT_OUTPUT_LINES:])
        check.output = printed[-_KEPT_OUTPUT_CHARACTERS:]
        return check

    def add(self, worker: Worker, case: CaseValues, check: Check) -> Result:
        result = Result(worker.label, case, self.kernel.label(case), check)
        self.record.results.append(result)
        return result
