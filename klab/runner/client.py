"""Calls a worker, with deadlines, and replaces it after a crash or a hang."""

import base64
import pickle
import re
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from klab.base import stacks
from klab.base.codec import decode, encode
from klab.base.errors import KlabError, MissingError, UsageError, is_kernel_code
from klab.protocol import Opening
from klab.records import Status
from klab.records.checks import Probe
from klab.runner.processes import WORKER_COMMAND, ForkServer, Process

if TYPE_CHECKING:
    from klab.worker.session import Session

P = ParamSpec("P")
R = TypeVar("R")
Handler: TypeAlias = Callable[Concatenate["Session", P], R]

START_TIMEOUT_S = 300
COMPILE_TIMEOUT_S = 900
_LOOK_EVERY_S = 0.5
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_COMPILING = re.compile(r"_compiler\.py|/triton/(compiler|backends|runtime/build)|/cpp_extension\.py|/torch/_inductor/")
_EMULATING_TRITON = "/worker/triton/emulator/"
_MAY_BE_SLOW = {
    "/triton/testing.py": "Triton was still autotuning, which may only need longer",
    "/klab/cuda/host/": "it was being emulated, which may only need smaller sizes or longer",
}
_LOADING_LIBRARY = re.compile(r"site-packages.*, line \d+ in <module>")


class WorkerFailure(KlabError):
    """The kernel raised, crashed or hung, or needs something that this machine lacks."""

    def __init__(self, status: Status, message: str, stack: str = "", probe: Probe | None = None) -> None:
        super().__init__(message)
        self.status, self.stack, self.probe = status, stack, probe
        self.exit_status = 3 if status == Status.UNAVAILABLE else 1


class Worker:
    def __init__(
        self,
        fork_server: ForkServer,
        opening: Opening,
        stack_file: Path,
        timeout_s: float,
        *,
        prefix: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.opening = opening
        self._fork_server, self._stack_file, self._timeout_s = fork_server, stack_file, timeout_s
        settings = opening.variant.environment if opening.variant else {}
        self._environment = {**(environment or {}), **settings}
        # A fork is too late for a setting that torch reads as it is imported.
        self._command = [*prefix, *WORKER_COMMAND] if prefix or settings else []
        self._process: Process | None = None
        self._pid = 0
        self._printed = ""

    @property
    def label(self) -> str:
        return self.opening.variant.label if self.opening.variant else ""

    def call(self, handler: Handler[P, R], /, *arguments: P.args, **keywords: P.kwargs) -> R:
        """Runs one of klab.runner.handlers in the worker."""
        return self.post(handler, *arguments, **keywords)()

    def post(self, handler: Handler[P, R], /, *arguments: P.args, **keywords: P.kwargs) -> Callable[[], R]:
        """Starts a `call` and returns what waits for its reply, so that several workers can be busy at once."""
        if self._process is None:
            self._process = self._fork_server.spawn(self._environment, self._command)
            self._process.send({"stack_file": str(self._stack_file), "opening": encode(self.opening)})
            self._pid = 0
        self._process.send(encode({"handler": handler, "arguments": arguments, "keywords": keywords}))
        return self._collect

    def _collect(self) -> Any:
        if not self._pid:
            self._pid = self._wait(START_TIMEOUT_S)["pid"]
        reply = self._wait(self._timeout_s)
        if "value" in reply:
            return decode(pickle.loads(base64.b64decode(reply["type"])), reply["value"])
        if "exit_status" in reply:
            raise (MissingError if reply["exit_status"] == MissingError.exit_status else UsageError)(reply["message"])
        if reply.get("replace"):
            self.close()
        raise WorkerFailure(Status(reply["status"]), reply["message"])

    def take_output(self) -> str:
        printed, self._printed = self._printed + (self._process.take_output() if self._process else ""), ""
        return printed

    def finish(self) -> int | None:
        """Lets the worker and its prefix exit by themselves, and returns their exit status."""
        if (process := self._process) is None:
            return None
        process.end_input()
        deadline = time.monotonic() + START_TIMEOUT_S
        while not process.ended and time.monotonic() < deadline:
            process.receive(_LOOK_EVERY_S)
        self.close()
        return process.exit_code

    def close(self, wait_s: float = 10) -> None:
        if self._process is not None:
            self._printed += self._process.take_output()
            self._process.kill(wait_s)
            self._process = None

    def _wait(self, timeout_s: float) -> dict[str, Any]:
        """The next message. Time spent compiling, as seen in the worker's stack, has a deadline of its own."""
        process, running_s, compiling_s, emulating_s = self._process, 0.0, 0.0, 0.0
        assert process is not None
        looked, sampler = time.monotonic(), stacks.Sampler(self._pid, self._stack_file)
        while (message := process.receive(_LOOK_EVERY_S)) is None:
            if process.ended:
                if process.exit_code in (None, -signal.SIGTERM):
                    time.sleep(_LOOK_EVERY_S)  # a job's time limit signals every process; this one may be next
                cause = _ending(process.exit_code)
                self.close()
                last_words = self._printed.strip().rpartition("\n")[2][-200:]
                place = _place(self._stack_file.read_text(errors="replace").partition("Fatal Python error")[2])
                raise WorkerFailure(Status.CRASH, place + cause + (f" after printing: {last_words}" * bool(last_words)))
            if time.monotonic() - looked < _LOOK_EVERY_S:
                continue
            elapsed = sampler.sample()
            looked, stack = time.monotonic(), sampler.stack
            if _COMPILING.search(stack) or _LOADING_LIBRARY.search(stack):
                compiling_s += elapsed
            else:
                running_s += elapsed
                emulating_s += elapsed * (_EMULATING_TRITON in stack)
            if running_s > timeout_s or compiling_s > max(COMPILE_TIMEOUT_S, timeout_s):
                self.close()
                if emulating_s > timeout_s / 2:  # the emulator finds endless loops by itself
                    slow = f"emulating it takes over {timeout_s:g} s; give smaller sizes, or a longer --timeout"
                    raise WorkerFailure(Status.UNAVAILABLE, _place(stack) + slow, probe=Probe.TIME)
                what = f"no answer in {timeout_s:g} s (--timeout)" if running_s > timeout_s else "compiling never ended"
                what += "".join(f"; {hint}" for file, hint in _MAY_BE_SLOW.items() if file in stack)
                raise WorkerFailure(Status.TIMEOUT, f"{_place(stack)}it hung: {what}", stack)
        return message


def _ending(exit_code: int | None) -> str:
    if exit_code is None or exit_code >= 0:
        return f"the process exited with status {exit_code}"
    ended_by = signal.Signals(-exit_code)
    hint = "; it may have run out of memory" if ended_by == signal.SIGKILL else ""
    return f"the process died of {ended_by.name} ({signal.strsignal(ended_by)}){hint}"


def _place(stack: str) -> str:
    return next((f"{file}:{line}: " for file, line in _FRAME.findall(stack) if is_kernel_code(file)), "")
