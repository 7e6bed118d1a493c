"""`klab verify`: the spec, every family at every selected shape, and the cases derived from them."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache, partial

from klab.base.errors import UsageError
from klab.base.names import BASELINE
from klab.catalog.flags import FAMILY
from klab.catalog.variants import parse_variant
from klab.protocol import SpecCheck
from klab.records import CaseValues, Check, Result, Status
from klab.records.checks import Depth, Derived, Probe
from klab.runner import handlers
from klab.runner.client import Worker, WorkerFailure
from klab.runner.lab import Lab
from klab.runner.provenance import record_sources
from klab.runner.verify import derived, sanitizer, shrinking

SPEC_LABEL = "the spec"
_MOST_THRESHOLDS = {"cpu": 6, "gpu": 12}
_SLOW_TO_EMULATE_FLOPS = 1e9
_SMALL_S = 1  # cases that are this quick leave room in memory for a second worker


def verify(lab: Lab, variants: Sequence[str], sanitize: bool = False, required: Collection[Derived] = ()) -> None:
    workers = [lab.worker(ref) for ref in lab.variants(variants)]
    lab.identify_machine(workers[0])
    tool = sanitizer.find() if sanitize and not lab.on_cpu else None
    depth = Depth.SANITIZE if sanitize else Depth.FULL
    shapes = lab.cases(lab.kernel.awkward)
    if lab.kernel.source.problem:  # its tests come before its benchmarks
        tests = lab.selection.cases(lab.kernel.awkward)
        shapes.sort(key=lambda case: case not in tests)
    examination = cache(partial(_start_examining_spec, lab, shapes))
    for worker in workers:
        started = time.monotonic()
        results = _verify_variant(lab, worker, shapes, depth, required)
        if lab.on_cpu and time.monotonic() - started < _SMALL_S and _has_measured(lab):
            examination()  # beside the derived cases
        further = derived.verify(lab, worker, results, required)
        record_sources(lab, worker)
        shrinking.explain_failures(lab, worker, [*results, *further], depth)
        worker.close()
        if tool:
            sanitizer.sanitize(lab, tool, worker, results)
    if _has_measured(lab):
        _examine_spec(lab, examination())


def _has_measured(lab: Lab) -> bool:
    return any(result.check.status.accepted or result.check.gates for result in lab.record.results)


def _verify_variant(
    lab: Lab, worker: Worker, shapes: list[CaseValues], depth: Depth, required: Collection[Derived]
) -> list[Result]:
    edges, longest = ([], []) if lab.selection.sized or lab.kernel.source.problem else _edges(lab, worker, shapes)
    cases = [*lab.selection.with_every_family([*shapes, *edges]), *longest]
    lab.progress.plan(len(cases))
    results: list[Result] = []
    for case, obstacle in zip(cases, lab.unsupported(worker, cases), strict=True):
        lab.progress.step(f"{worker.label} · {lab.kernel.label(case)}")
        if case not in shapes and (shape := _emulated_enough(lab, case, results)):
            lab.notice(
                f"Emulating {shape.label} is slow, so its route met the other families at smaller shapes only; "
                "size flags or --full-size try them all."
            )
            continue
        if obstacle is None and case in longest:
            check = _verify_longest(lab, worker, case, results)
        else:
            check = obstacle or _too_slow_before(lab, case, results) or lab.verify(worker, case, depth)
        if check.probe == Probe.LARGE_OFFSETS and not _offsets_decide(worker, required):
            check.status, check.assumes = Status.ASSUMED, "fewer than 2³¹ elements"
            check.reproduce = shrinking.command(lab, worker.label, case, depth)
            lab.record.derived.append(
                Result(worker.label, case, lab.kernel.label(case), check, derived=Derived.OFFSETS)
            )
        else:
            results.append(lab.add(worker, case, check))
    return results


def _offsets_decide(worker: Worker, required: Collection[Derived]) -> bool:
    return Derived.OFFSETS in required or worker.call(handlers.checks.insists_on_long_offsets)


def _too_slow_before(lab: Lab, case: CaseValues, earlier: list[Result]) -> Check | None:
    """The result of another family at this shape, if emulating that outlasted --timeout."""
    slow = _at_same_shape(lab, case, [result for result in earlier if result.check.probe == Probe.TIME])
    return replace(slow.check) if slow else None


def _at_same_shape(lab: Lab, case: CaseValues, results: list[Result]) -> Result | None:
    plain = lab.selection.in_default_family
    return next((result for result in results if plain([result.case]) == plain([case])), None)


def _emulated_enough(lab: Lab, case: CaseValues, earlier: list[Result]) -> Result | None:
    """The pass at this costly shape that makes do, given that its route has passed this family at another."""
    if not lab.on_cpu or lab.selection.sized or lab.settings.full_size or FAMILY not in case:
        return None
    if lab.kernel.cost(case, "flops") < _SLOW_TO_EMULATE_FLOPS or any(r.check.status.failed for r in earlier):
        return None
    passed = [result for result in earlier if result.check.status == Status.PASS and result.check.emulated]
    at_shape = _at_same_shape(lab, case, passed)
    met = {(result.check.route, result.case[FAMILY]) for result in passed}
    return at_shape if at_shape and (at_shape.check.route, case[FAMILY]) in met else None


def _verify_longest(lab: Lab, worker: Worker, case: CaseValues, earlier: list[Result]) -> Check:
    """Nobody asked for this size, so it is skipped if the spec cannot make it or its memory is not free."""
    try:
        check = lab.verify(worker, case, Depth.ONE_CALL, only_if_free=True)
    except UsageError as error:
        return Check(Status.SKIPPED, str(error))
    if check.probe == Probe.MEMORY:
        check.status = Status.SKIPPED
    elif check.status.failed and not any(result.check.status.failed for result in earlier):
        check.probe = Probe.LARGE_OFFSETS
        check.message += "\nOnly this case has offsets beyond 2^31 elements: compute them in 64 bits."
    return check


def _edges(lab: Lab, worker: Worker, shapes: list[CaseValues]) -> tuple[list[CaseValues], list[CaseValues]]:
    """Both sides of each routing threshold and, on a GPU, cases whose offsets need 64 bits."""
    try:
        pairs = worker.call(
            handlers.checks.thresholds, cases=shapes, cpu_sized=lab.on_cpu and not lab.settings.full_size
        )
        longest = (
            [] if lab.on_cpu or worker.label == BASELINE else worker.call(handlers.checks.beyond_32_bits, cases=shapes)
        )
    except WorkerFailure as failure:
        if failure.status != Status.UNAVAILABLE:  # which its cases will say
            lab.notice(f"The routing thresholds of {worker.label} could not be found: {failure}")
        return [], []
    most = _MOST_THRESHOLDS["cpu" if lab.on_cpu else "gpu"]
    if len(pairs) > most:
        lab.notice(f"Of {len(pairs)} routing thresholds of {worker.label}, the {most} cheapest were tried.")
    return [lab.kernel.case(case) for pair in pairs[:most] for case in pair], list(map(lab.kernel.case, longest))


def _start_examining_spec(lab: Lab, shapes: list[CaseValues]) -> Callable[[], SpecCheck | None]:
    """In a worker of its own, where no variant has been."""
    worker = lab.worker(parse_variant(BASELINE, lab.kernel.source))
    cases = lab.selection.in_default_family(shapes)
    return worker.post(handlers.checks.examine_spec, cases=cases, seed=lab.settings.seed)


def _examine_spec(lab: Lab, examination: Callable[[], SpecCheck | None]) -> None:
    """A sound spec leaves no result."""
    lab.progress.plan(1)
    lab.progress.step("testing the spec")
    try:
        found = examination()
    except WorkerFailure as failure:
        lab.notice(f"The spec itself could not be tested: {failure}")
        return
    if found:
        case, check = lab.kernel.case(found.case), found.check
        for warning in check.warnings:
            lab.notice(f"{SPEC_LABEL}: {warning}")
        if check.status.failed and lab.kernel.source.problem:  # which the user cannot mend
            lab.notice(f"The problem has a weakness at {lab.kernel.label(case)}: {check.message.partition(';')[0]}.")
        elif check.status.failed:
            lab.record.results.append(Result(SPEC_LABEL, case, lab.kernel.label(case), check))
