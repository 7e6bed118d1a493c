"""What all requests share: the device and the subject, loaded when first needed."""

from functools import cached_property
from typing import Any

import torch

from klab.protocol import Opening
from klab.records import CaseValues
from klab.worker import sizing
from klab.worker.machine import select_device
from klab.worker.subject import Subject


class Base:
    def __init__(self, opening: Opening) -> None:
        self._opening = opening

    @property
    def _device(self) -> torch.device:
        return select_device(self._opening.device)

    @cached_property
    def _subject(self) -> Subject:
        assert self._opening.kernel and self._opening.variant
        return Subject(self._opening.kernel, self._opening.variant, self._device)

    def unsupported(self, cases: list[CaseValues]) -> list[str | None]:
        """For each case, why the variant cannot take it. This is also what imports the variant."""
        subject = self._subject
        return [subject.unsupported(case) or self._too_large(case) for case in map(subject.case, cases)]

    def _too_large(self, case: Any) -> str | None:
        problem = None if self._opening.any_size else self._subject.problem
        return (problem.beyond_cpu(case) if problem else None) or sizing.too_large(self._subject, case)
