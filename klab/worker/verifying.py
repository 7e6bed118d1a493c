"""Decides whether a variant is right on a case."""

import time
from collections.abc import Iterable
from typing import Any

import torch

from klab.catalog.flags import FAMILY
from klab.catalog.loading import Variant
from klab.catalog.variants import AUTO, BASELINE
from klab.records import Check, Gate, Status
from klab.worker import gates
from klab.worker.launches import own_kernels
from klab.worker.machine import synchronize
from klab.worker.subject import Inputs, Subject
from klab.worker.tensors import same_bits, tensors_in


def verify(subject: Subject, case: Any, seed: int) -> Check:
    device = subject.device
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    run, inputs = subject.bind(case), subject.inputs(case, seed)
    pristine = [tensor.clone() for tensor in tensors_in(inputs)]
    synchronize(device)
    with own_kernels() as launched:
        started = time.perf_counter()
        output = run(*inputs)
        synchronize(device)
        first_call_s = time.perf_counter() - started

    changed = [
        index for index, pair in enumerate(zip(tensors_in(inputs), pristine, strict=True)) if not same_bits(*pair)
    ]
    del pristine
    if changed:
        check = Check(Status.WRONG, f"it changed its input {changed[0]}; work on a clone")
    else:
        check = _judge(subject, case, inputs, output)
    check.route = subject.variant(case).ref.label if subject.ref.name == AUTO else None
    check.own_kernels, check.first_call_s = launched, first_call_s
    check.emulated = device.type == "cpu" and bool(launched)
    if device.type == "cuda":
        check.peak_bytes = torch.cuda.max_memory_allocated(device)
    return check


def verify_timed_outputs(subject: Subject, case: Any, calls: Iterable[tuple[Inputs, Any]]) -> Check:
    """The first failure among the calls of a timed loop, if there is one."""
    for inputs, output in calls:
        check = _judge(subject, case, inputs, output)
        if check.status.failed:
            check.message = f"in the timed loop, {check.message}"
            return check
    return Check(Status.PASS)


def _judge(subject: Subject, case: Any, inputs: Inputs, output: Any) -> Check:
    spec, variant = subject.spec, subject.variant(case)
    expected = getattr(spec, "outputs", spec.reference)(*inputs)
    if flaw := gates.malformed(output, expected, getattr(spec, "OPTIONAL_OUTPUTS", 0), subject.device):
        return Check(Status.WRONG, flaw)
    del expected
    measured = gates.measure(spec, case, inputs, output)
    missed = [gate for gate in measured if gate.decides and not gate.passed]
    if not missed:
        return Check(Status.PASS, gates=measured)

    # `auto` promises the caller's precision, so its route's declarations do not excuse it.
    excuses = [None if subject.ref.name == AUTO else _declared_miss(variant, case, gate) for gate in missed]
    if all(excuses):
        return Check(Status.KNOWN_LIMIT, str(excuses[0]), gates=measured)
    own = measured if variant.ref.name == BASELINE else gates.measure(spec, case, inputs, spec.reference(*inputs))
    shares = {gate.name: gate.share for gate in own}
    for gate in measured:
        gate.reference_share = shares.get(gate.name)
    worst = max((gate for gate, excuse in zip(missed, excuses, strict=True) if not excuse), key=lambda g: g.share)
    beyond_reference = getattr(spec, "beyond_reference", None)
    if beyond_reference and (reason := beyond_reference(*inputs)):
        return Check(Status.SKIPPED, reason)
    return Check(Status.WRONG, _explain(worst), gates=measured)


def _declared_miss(variant: Variant, case: Any, gate: Gate) -> str | None:
    family, knobs = getattr(case, FAMILY, None), variant.knobs
    for miss in variant.misses:
        if (
            gate.tier in miss.get("gates", [gate.tier])
            and family in miss.get("families", [family])
            and all(knobs.get(knob) in values for knob, values in miss.get("when", {}).items())
        ):
            return str(miss["reason"])
    return None


def _explain(gate: Gate) -> str:
    text = f"gate '{gate.name}' fails at {gate.where}: error {gate.error:.3g}, bound {gate.bound:.3g}"
    if gate.reference_share is not None:
        text += f"; the reference uses {gate.reference_share:.2g} of its bound"
    return text
