"""Requests that ask whether the variant is right."""

from klab.records import CaseValues, Check
from klab.worker import verifying
from klab.worker.operations.base import Base


class Checks(Base):
    def verify(self, case: CaseValues, seed: int) -> Check:
        return verifying.verify(self._subject, self._subject.case(case), seed)
