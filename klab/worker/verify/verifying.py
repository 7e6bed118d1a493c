"""Decides whether a variant is right on a case: one judged call, then the probes that are due."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch

from klab import cuda
from klab.base.errors import BeyondReference, KlabError, describe, is_out_of_memory
from klab.base.names import AUTO
from klab.catalog.flags import FAMILY, flags_of
from klab.records import Check, Status
from klab.records.checks import Depth, Probe
from klab.worker import sizing, state
from klab.worker.machine import CROWDED_OUT, is_crowded_out, synchronize
from klab.worker.subject import Inputs, Subject
from klab.worker.tensors import tensors_in
from klab.worker.verify import poison, probes, streams, submissions
from klab.worker.verify.accuracy.noise import is_discrete
from klab.worker.verify.judging import judge
from klab.worker.verify.trial import Finding, History, Trial, blame

_PROBING_S = 2.5  # at one shape; past it, only the probes for faults that fake speed still run
_CHECKED_CALL_S, _CHECKED_TRITON_CALL_S = (
    0.3,
    3,
)  # of CPU time; checked mode slows CUDA C++ many times, and Triton twice
_KEPT_BYTES = 4 << 30  # more does not stay in torch's cache, where other processes would lack it
_AS_GOOD = 2  # times the distance from the reference of an output that has passed
_SYMPTOMS = (Probe.GATE, Probe.NEW_VALUES, Probe.REPEAT, Probe.TF32_FLAG, Probe.BATCH_ORDER, Probe.INTERLEAVED)
_THOROUGH = (Depth.FULL, Depth.SANITIZE)
_histories: WeakKeyDictionary[Subject, History] = WeakKeyDictionary()

Step = tuple[Probe, Callable[[Trial], None]]


def verify(subject: Subject, case: Any, seed: int, depth: Depth = Depth.TIMED, only_if_free: bool = False) -> Check:
    device = subject.device
    if reason := sizing.too_large(subject, case, only_if_free):
        return Check(Status.SKIPPED, reason, probe=Probe.MEMORY)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    try:
        check = _examine(subject, case, seed, depth)
    except torch.OutOfMemoryError as error:
        check = Check(Status.ERROR, ". ".join(describe(error).split(". ")[:2]), probe=Probe.MEMORY)
        if is_crowded_out(error):
            check.status, check.message = Status.UNAVAILABLE, CROWDED_OUT
    except BeyondReference as error:
        synchronize(device)  # after an assertion on the device, this worker is of no further use
        check = Check(Status.SKIPPED, str(error))
    check.route = subject.variant(case).ref.label if subject.ref.name == AUTO else None
    if device.type == "cuda":
        check.peak_bytes = torch.cuda.max_memory_allocated(device)
        if check.peak_bytes > _KEPT_BYTES:
            subject.release()
    return check


def _examine(subject: Subject, case: Any, seed: int, depth: Depth) -> Check:
    is_extra = submissions.is_extra(subject, case)
    try:
        trial = Trial(subject, case, seed, history_of(subject), draw=depth in _THOROUGH)
        check = Examination(trial, depth).run()
    except Exception as error:
        if not is_extra or is_out_of_memory(error) or isinstance(error, KlabError | cuda.Unavailable):
            raise
        synchronize(subject.device)  # a fault on the device is no mere warning
        check = Check(Status.ERROR, describe(error))
    if is_extra and check.status.failed:
        return Check(Status.SKIPPED, f"{submissions.EXTRA_CASE}: {check.message.splitlines()[0]}")
    if depth != Depth.ONE_CALL and (flaw := subject.harness.official(subject.variant(case).ref, case)) is not None:
        check.official, check.official_message, check.official_harness = not flaw, flaw, subject.harness.name
    return check


def verify_timed_outputs(subject: Subject, case: Any, calls: Iterable[tuple[Inputs, Any]]) -> Check:
    """The first failure among the calls of a timed loop, if there is one."""
    near_enough: list[float] = []
    for inputs, output in calls:
        # The gate costs several runs in float64. After one output has passed it, a glance does for those as good.
        apart = [] if subject.spec.has_own_gates else _distances(subject, inputs, output)
        if near_enough and len(apart) == len(near_enough) and all(map(operator.le, apart, near_enough)):
            continue
        check = judge(subject, case, inputs, output)
        if check.status.failed:
            check.message = f"in the timed loop, {check.message}"
            return check
        near_enough = near_enough or [_AS_GOOD * distance for distance in apart]
    return Check(Status.PASS)


def _distances(subject: Subject, inputs: Inputs, output: Any) -> list[float]:
    """The largest difference of each output from the reference's; NaN where that says nothing."""
    with state.applied(subject.settings):
        pairs = zip(tensors_in(output), tensors_in(subject.reference(inputs)), strict=False)
    return [
        float((got.detach() - own.detach()).abs().max().nan_to_num(math.nan, math.nan))
        if got.numel() and not is_discrete(got) and (got.shape, got.dtype) == (own.shape, own.dtype)
        else math.nan
        for got, own in pairs
    ]


def history_of(subject: Subject) -> History:
    return _histories.setdefault(subject, History())


class Examination:
    def __init__(self, trial: Trial, depth: Depth) -> None:
        subject, case = trial.subject, trial.case
        self.trial, self.history = trial, trial.history
        self.depth, self.thorough = depth, depth in _THOROUGH
        self.on_gpu = subject.device.type == "cuda"
        variant = subject.variant(case)
        shape = [getattr(case, f.name) for f in flags_of(type(case)) if f.name != FAMILY and not f.of_family]
        self.key = repr((variant.ref.label, shape, self.thorough))
        self.is_reference = variant.module is None
        self.may_probe = depth != Depth.ONE_CALL and not self.is_reference
        self.is_new = self.may_probe and self.key not in self.history.probed
        self.ran: list[Probe] = []
        self.left_out: list[Probe] = []
        self.first_call_s: float | None = None

    def run(self) -> Check:
        try:
            check = self._first_call()
            if check.status.accepted and self.may_probe:
                self._probe()
                self.history.least_cost_s = min(self.history.least_cost_s, self.trial.least_cost_s)
        except Finding as finding:
            check = finding.check
        return self._completed(check)

    def run_derived(self, growth: float | None) -> Check:
        """One call. A case that is `growth` times the spec's own runs in checked mode, if there is time for that."""
        trial = self.trial
        is_checked = not self.on_gpu and growth and self.history.least_cost_s * growth < _CHECKED_CALL_S
        try:
            check = trial.judge(trial.call(within=probes.checked() if is_checked else None))
        except Finding as finding:
            check = finding.check
        except cuda.EmulationError as error:
            check = Check(Status.WRONG, str(error), probe=Probe.SANITIZER)
        return self._completed(check)

    def _completed(self, check: Check) -> Check:
        trial = self.trial
        if check.probe in (*_SYMPTOMS, Probe.OUT_OF_BOUNDS) and not self.is_reference:
            with contextlib.suppress(Exception):  # whatever else goes wrong, the symptom stands
                self._diagnose(check)
        check.probes, check.probes_left_out = self.ran, self.left_out
        check.own_kernels, check.first_call_s = trial.launched, self.first_call_s
        check.warnings = list(dict.fromkeys(trial.warnings))
        check.emulated = not self.on_gpu and bool(trial.launched)
        return check

    def _first_call(self) -> Check:
        # On a GPU the first call at a shape is left alone: it is timed, and it may tune itself.
        output = self.trial.call(None if self.is_reference or (self.on_gpu and self.is_new) else poison.NAN)
        self.first_call_s = self.trial.call_s
        return self.trial.judge(output)

    def _probe(self) -> None:
        trial, history = self.trial, self.history
        started = trial.clock()
        for probe, step in self._steps_against_false_speed() if self.is_new else ():
            self._take(probe, step)
        for probe, step in self._further_steps() if self.thorough else ():
            self._take(probe, step, affordable=trial.clock() - started < _PROBING_S)
        if self._is_emulated and (self.is_new or self.depth == Depth.SANITIZE):
            self._take(Probe.SANITIZER, probes.sanitizer, affordable=self._may_sanitize)
        # Inputs that no seed changes, such as zeros, prove little: the next family is then probed as well.
        if self.is_new and len(trial.accepted) > 1:
            history.probed.add(self.key)
            if trial.small and trial.quick:
                history.last_small_case = trial.case

    def _steps_against_false_speed(self) -> list[Step]:
        steps: list[Step] = [
            (Probe.NEW_VALUES, probes.new_values),
            (Probe.REPEAT, probes.repeat if self.thorough else partial(probes.repeat, most=1)),
        ]
        if self.on_gpu:
            steps += [(Probe.CURRENT_STREAM, streams.current_stream), (Probe.SIDE_STREAM, streams.side_stream)]
        return steps

    def _further_steps(self) -> list[Step]:
        mixed = getattr(self.trial.case, FAMILY, None) == "mixed"
        steps = [
            (Probe.TF32_FLAG, probes.tf32_flag, self.is_new),
            (Probe.BATCH_ORDER, probes.batch_order, (self.is_new or mixed) and probes.batch_size(self.trial) > 1),
            (Probe.INTERLEAVED, probes.interleaved, self.is_new and self.history.last_small_case is not None),
        ]
        return [(probe, step) for probe, step, due in steps if due]

    def _take(self, probe: Probe, step: Callable[[Trial], None], affordable: bool = True) -> None:
        if not affordable:
            self.left_out.append(probe)
            return
        self.ran.append(probe)
        try:
            step(self.trial)
        except torch.OutOfMemoryError:
            self.trial.let_go()
            self.left_out.append(self.ran.pop())
        except Finding as finding:
            self._warn_or_raise(finding)
        except Exception as error:
            error.add_note(f"The first call was right; this was a later one, of the probe '{probe}'.")
            raise

    def _warn_or_raise(self, finding: Finding) -> None:
        trial, probe = self.trial, finding.check.probe
        if probe not in submissions.PROBES_THAT_WARN or not trial.subject.variant(trial.case).is_submission:
            raise finding
        trial.subject.needs_default_stream |= probe == Probe.CURRENT_STREAM
        trial.warnings.append(f"the leaderboard would not notice, but {finding.check.message.splitlines()[0]}")

    @property
    def _is_emulated(self) -> bool:
        return self.thorough and not self.on_gpu and bool(self.trial.launched)

    @property
    def _may_sanitize(self) -> bool:
        longest_s = _CHECKED_CALL_S if self.trial.launched_cuda else _CHECKED_TRITON_CALL_S
        return self.depth == Depth.SANITIZE or self.trial.least_cost_s < longest_s

    def _diagnose(self, check: Check) -> None:
        """Looks for a cause that says more than the symptom."""
        cause = probes.unwritten(self.trial) if check.probe in _SYMPTOMS else None
        if self._is_emulated and (self._may_sanitize or self.trial.calls == 1):
            self.trial.let_go()
            if fault := probes.emulation_fault(self.trial):
                blame(check, Probe.SANITIZER, fault)
                return
        if cause:
            blame(check, Probe.UNWRITTEN, cause)
