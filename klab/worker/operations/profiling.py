"""Requests that ask where the time goes."""

import signal
from typing import Any

import torch

from klab import cuda
from klab.records import CaseValues, Floor
from klab.records.profiles import Launch
from klab.worker import floor, tracing
from klab.worker.compiling import Compiled, compile_variant
from klab.worker.operations.base import Base
from klab.worker.subject import Subject


class Profiling(Base):
    def timeline(self, case: CaseValues, seed: int) -> list[Launch]:
        return tracing.timeline(*self._call(case, seed), self._device)

    def warm_up(self, case: CaseValues, seed: int) -> None:
        """Compiles and tunes, so that later calls run the lines that they ran for the timeline."""
        run, inputs = self._call(case, seed)
        for _ in range(2):
            run(*inputs)

    def expose(self, case: CaseValues, seed: int, step: int | None) -> None:
        run, inputs = self._call(case, seed)
        # The command line asks for this process's stack by signal, which must not interrupt a replay.
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        tracing.expose(run, inputs, self._device, step)

    def unsupported_on(self, cases: list[CaseValues], gpu: str) -> list[str | None]:
        subject = self._pretending(gpu, "meta")
        return [subject.unsupported(subject.case(values)) for values in cases]

    def compile_for(self, case: CaseValues, gpu: str, tensors: str = "meta") -> Compiled:
        subject = self._pretending(gpu, tensors)
        return compile_variant(subject, subject.case(case), cuda.CARDS[gpu])

    def data_sheet_floor(self, case: CaseValues, gpu: str) -> Floor | None:
        cost = self._subject.cost(self._subject.case(case))
        return floor.from_data_sheet(cost, cuda.CARDS[gpu]) if cost else None

    def _call(self, values: CaseValues, seed: int) -> tuple[Any, Any]:
        case = self._subject.case(values)
        return self._subject.bind(case), self._subject.inputs(case, seed)

    def _pretending(self, gpu: str, tensors: str) -> Subject:
        assert self._opening.kernel and self._opening.variant
        cuda.pretend(cuda.CARDS[gpu])
        return Subject(self._opening.kernel, self._opening.variant, torch.device(tensors))
