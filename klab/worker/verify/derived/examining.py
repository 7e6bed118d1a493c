"""Decides whether a variant is right on one derived case."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import torch

from klab import cuda
from klab.base.errors import KlabError, describe, is_out_of_memory
from klab.protocol import Derivation, DerivedCase
from klab.records import Check, Status
from klab.records.checks import Depth, Derived, Probe
from klab.worker import sizing, state, triton
from klab.worker.gradients import forward_inputs
from klab.worker.machine import is_spoiled, synchronize
from klab.worker.subject import Inputs, Subject
from klab.worker.tensors import tensors_in
from klab.worker.verify import verifying
from klab.worker.verify.accuracy.departure import Departure, Scale, Unjudgeable
from klab.worker.verify.accuracy.finiteness import not_finite
from klab.worker.verify.accuracy.noise import countable, is_discrete
from klab.worker.verify.accuracy.standard import Standard
from klab.worker.verify.derived import draws, layouts, planning
from klab.worker.verify.gates import Gates
from klab.worker.verify.judging import missed
from klab.worker.verify.trial import Trial

_OTHER_VALUES = (Derived.VALUES, Derived.INF, Derived.NAN)


@dataclasses.dataclass
class _Origin:
    """One of the spec's own cases."""

    scales: Callable[[], list[Scale]]
    finite: Callable[[], list[bool]]  # for each of its inputs and outputs
    footprint: float


@dataclasses.dataclass
class _Account:
    origins: dict[str, _Origin] = dataclasses.field(default_factory=dict)
    costs_s: list[float] = dataclasses.field(default_factory=list)


_accounts: WeakKeyDictionary[Subject, _Account] = WeakKeyDictionary()


def verify(subject: Subject, asked: DerivedCase, seed: int) -> Check | None:
    """None if there turns out to be no such case."""
    account, case = _accounts.setdefault(subject, _Account()), subject.case(asked.case)
    if (key := repr(asked.origin)) not in account.origins:
        account.origins[key] = _origin(subject, subject.case(asked.origin), seed)
    origin = account.origins[key]
    # A busy machine must not cost a verdict its cases, so on a CPU only this process's own time counts.
    clock = time.perf_counter if subject.device.type == "cuda" else time.process_time
    started = clock()
    try:
        growth = sizing.footprint(subject, case) / max(origin.footprint, 1)
        expected_s = min(account.costs_s, default=0) * growth
        if asked.budget_s is not None and sum(account.costs_s) + expected_s > asked.budget_s:
            return Check(Status.SKIPPED, "left out for time", probe=Probe.TIME)
        check = _examine(subject, case, seed, asked, origin, growth)
    except Unjudgeable as reason:
        return Check(Status.SKIPPED, str(reason), probe=Probe.SPEC if is_spoiled() else None)
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return Check(Status.SKIPPED, "left out for memory", probe=Probe.MEMORY)
    if asked.budget_s is not None and check and check.status != Status.SKIPPED:
        account.costs_s.append(clock() - started)
    return check


def _examine(
    subject: Subject, case: Any, seed: int, asked: DerivedCase, origin: _Origin, growth: float
) -> Check | None:
    derivation = asked.derivation
    if derivation.kind == Derived.EMPTY:
        with _spec_code():
            case = dataclasses.replace(case, **{str(planning.emptied_flag(subject, case)): 0})
    if reason := subject.unsupported(case):
        return Check(Status.REFUSED if asked.is_required else Status.SKIPPED, reason, probe=Probe.DOMAIN)
    if sizing.too_large(subject, case):
        raise torch.OutOfMemoryError
    with _spec_code():
        inputs = _inputs(subject, case, seed, derivation)
    # A configuration may win on any input, and what is required is not the variant's to decline.
    if derivation.kind != Derived.CONFIGURATION and not asked.is_required:
        for rule in filter(None, (subject.spec.outside_domain, subject.variant(case).outside_domain)):
            with _spec_code() if derivation.kind == Derived.EMPTY else nullcontext():  # there is no largest of nothing
                reason = rule(*forward_inputs(inputs))
            if reason:
                return Check(Status.SKIPPED, str(reason), probe=Probe.DOMAIN)
    departure = _departure(subject, case, inputs, derivation.kind, origin)

    trial = Trial(subject, case, seed, verifying.history_of(subject), draw=True, inputs=inputs, departure=departure)
    trial.run = varied = _Varied(trial.run, derivation)
    has_own_indices = derivation.kind in (Derived.SIZE, Derived.CONFIGURATION)
    try:
        check = verifying.Examination(trial, Depth.ONE_CALL).run_derived(growth if has_own_indices else None)
    except Exception as error:
        if error is not varied.error or _is_fault(error):
            raise
        return Check(Status.REFUSED, describe(error), probe=Probe.DOMAIN)
    if varied.unfit:
        return Check(Status.SKIPPED, f"it does not fit the card, so it cannot win: {varied.unfit}")
    if derivation.kind == Derived.MASKED and varied.places and check.status.failed:
        check.message = f"it uses a masked lane that has no `other`, from {', '.join(varied.places)}\n{check.message}"
    return None if derivation.kind == Derived.MASKED and not varied.places else check


class _Varied:
    """The variant, with Triton's choices made as the derivation says."""

    def __init__(self, run: Callable[..., Any], derivation: Derivation) -> None:
        self._run, self._derivation = run, derivation
        self.error: Exception | None = None
        self.unfit, self.places = "", list[str]()

    def __call__(self, *inputs: Any) -> Any:
        kind = self._derivation.kind
        lanes: AbstractContextManager[list[str]] = nullcontext([])
        if kind == Derived.MASKED:
            lanes = triton.poisoned_lanes(planning.LANE_FILLS[self._derivation.change])
        # Tuning anew would take seconds at each size, and any configuration has to be right.
        force = self._derivation.number if kind == Derived.CONFIGURATION else 0
        try:
            with triton.autotuning(force) as tuning, lanes as self.places:
                output = self._run(*inputs)
        except Exception as error:
            self.error = error
            raise
        self.unfit = tuning.unfit if kind == Derived.CONFIGURATION else ""
        return output


def _is_fault(error: Exception) -> bool:
    """Any other error tells its caller that something is amiss, which is all that a refusal needs."""
    return isinstance(error, cuda.EmulationError | cuda.Unavailable) or is_out_of_memory(error) or is_spoiled()


def _inputs(subject: Subject, case: Any, seed: int, derivation: Derivation) -> Inputs:
    spec = subject.spec
    if derivation.label == planning.DRAWN_PARAMETERS and spec.with_drawn_parameters:
        return spec.with_drawn_parameters(subject.inputs(case, seed)) or ()
    if derivation.kind in _OTHER_VALUES:
        return subject.inputs(case, seed, draws.Draws(derivation.change, derivation.number, spec.is_network))
    inputs = subject.inputs(case, seed)
    return layouts.laid_out(inputs, derivation.change) if derivation.kind == Derived.STRIDES else inputs


def _departure(subject: Subject, case: Any, inputs: Inputs, kind: Derived, origin: _Origin) -> Departure:
    """Raises Unjudgeable where the spec's own reference gives out."""
    with _spec_code(), state.applied(subject.settings):
        answer = subject.reference(inputs)
        synchronize(subject.device)
        if not (subject.spec.has_own_gates or tensors_in(answer)):  # torch's attention answers an empty batch with None
            raise Unjudgeable("the reference returns no tensor")
        if kind in (Derived.SIZE, Derived.VALUES):
            now = _finite(subject, inputs, answer)
            if not all(now) and any(was and not still for was, still in zip(origin.finite(), now, strict=False)):
                raise Unjudgeable("the inputs or the reference's answer are not finite")
        departure = Departure(answer, origin.scales, kind in _OTHER_VALUES, kind == Derived.INF)
        if subject.spec.has_own_gates and missed(Gates(subject, case, inputs, departure).measure(answer)):
            raise Unjudgeable("the reference fails its own check")
    return departure


@contextmanager
def _spec_code() -> Iterator[None]:
    try:
        yield
    except (Unjudgeable, torch.OutOfMemoryError):
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, KlabError) and error.__cause__ else error
        raise Unjudgeable(f"the spec does not take it: {describe(cause).splitlines()[0]}") from error


def _origin(subject: Subject, case: Any, seed: int) -> _Origin:
    def studied(look: Callable[[Inputs, Any], Any]) -> Any:
        inputs = subject.inputs(case, seed)
        return look(inputs, subject.reference(inputs))

    return _Origin(
        cache(partial(studied, lambda inputs, answer: Standard(subject, inputs, answer).scales())),
        cache(partial(studied, partial(_finite, subject))),
        sizing.footprint(subject, case),
    )


def _finite(subject: Subject, inputs: Inputs, answer: Any) -> list[bool]:
    value = [item for at, item in enumerate(inputs) if at not in subject.overwrites], answer
    return [not not_finite(countable(t) if is_discrete(t) else t).any() for t in tensors_in(value)]
