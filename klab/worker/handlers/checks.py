"""Requests that ask whether the variant is right."""

from contextlib import nullcontext
from typing import Any

from klab.protocol import DerivedCase, DerivedPlan, SpecCheck
from klab.records import CaseValues, Check
from klab.records.checks import Depth, Derived
from klab.worker import sizing
from klab.worker.machine import synchronize
from klab.worker.session import Session
from klab.worker.verify import edges, spec_examination, verifying, witness
from klab.worker.verify.derived import examining, planning


def unsupported(session: Session, cases: list[CaseValues]) -> list[str | None]:
    """For each case, why the variant cannot take it. This is also what imports the variant."""
    subject = session.subject
    return [subject.unsupported(case) or _too_large(session, case) for case in map(subject.case, cases)]


def verify(session: Session, case: CaseValues, seed: int, depth: Depth, only_if_free: bool = False) -> Check:
    with session.noting_cuda_files():
        return verifying.verify(session.subject, session.subject.case(case), seed, depth, only_if_free)


def plan_derived(session: Session, case: CaseValues, seed: int) -> DerivedPlan | None:
    return planning.plan(session.subject, session.subject.case(case), seed)


def verify_derived(session: Session, asked: DerivedCase, seed: int) -> Check | None:
    return examining.verify(session.subject, asked, seed)


def examine_spec(session: Session, cases: list[CaseValues], seed: int) -> SpecCheck | None:
    """Tests the spec on the largest of `cases` that fits: a fixed tolerance is loosest there."""
    subject = session.subject
    fitting = [case for case in map(subject.case, cases) if not _too_large(session, case)]
    largest = max(fitting, key=lambda case: sizing.footprint(subject, case), default=None)
    return None if largest is None else SpecCheck(largest, spec_examination.examine(subject, largest, seed))


def thresholds(session: Session, cases: list[CaseValues], cpu_sized: bool) -> list[list[CaseValues]]:
    return edges.thresholds(session.subject, list(map(session.subject.case, cases)), cpu_sized)


def beyond_32_bits(session: Session, cases: list[CaseValues]) -> list[CaseValues]:
    return edges.beyond_32_bits(session.subject, list(map(session.subject.case, cases)))


def insists_on_long_offsets(session: Session) -> bool:
    return Derived.OFFSETS in session.subject.spec.require or planning.is_hand_made(session.subject)


def call_plainly(session: Session, case: CaseValues, seed: int) -> None:
    """One call with nothing around it, for a sanitizer to watch."""
    subject, built = session.subject, session.subject.case(case)
    inputs = subject.inputs(built, seed)
    subject.bind(built)(*inputs)
    synchronize(session.device)


def runs_device_code(session: Session, case: CaseValues, seed: int, in_eval_mode: bool) -> bool:
    """Whether one call launches any of the variant's own kernels, or tries to."""
    with witness.in_eval_mode() if in_eval_mode else nullcontext():
        return witness.runs_device_code(session.subject, session.subject.case(case), seed)


def _too_large(session: Session, case: Any) -> str | None:
    reason = None if session.opening.any_size else session.subject.harness.beyond_cpu(case)
    return reason or sizing.too_large(session.subject, case)
