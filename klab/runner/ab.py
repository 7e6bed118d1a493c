"""`klab ab`: verifies two variants, then times them in interleaved pairs."""

import random
import time
from dataclasses import dataclass

from klab import stats
from klab.errors import UsageError
from klab.records import CaseValues, Comparison, Status, Verdict
from klab.runner.client import Worker
from klab.runner.lab import Lab
from klab.runner.sampling import Sampler, can_be_timed

_FEWEST_ROUNDS = 12
_MOST_ROUNDS = 200


@dataclass(frozen=True)
class Rules:
    cache: str = "cold"
    min_effect: float = 0.005
    budget_s: float = 10


def ab(lab: Lab, a: str, b: str, rules: Rules) -> None:
    workers = [lab.worker(ref) for ref in lab.variants([a, b])]
    lab.identify_machine(workers[0])
    cases = _shared_cases(lab, workers)
    if lab.on_cpu:
        lab.notice("These are CPU times. They say nothing of a GPU's.")
    lab.progress.plan(len(cases))
    record = lab.record
    try:
        for case in cases:
            lab.progress.step(lab.kernel.label(case))
            _compare(lab, workers, case, rules, rules.budget_s / len(cases))
    finally:
        record.verdict = Verdict.INCONCLUSIVE
        if record.comparisons:
            overall = stats.geometric_mean([stats.Ratio(row.ratio, *row.interval) for row in record.comparisons])
            record.ratio, record.interval = overall.value, [overall.low, overall.high]
            record.verdict = stats.verdict(overall, rules.min_effect)
        if record.exit_status == 1:
            record.verdict = Verdict.INVALID


def _shared_cases(lab: Lab, workers: list[Worker]) -> list[CaseValues]:
    cases, shared, reason = lab.cases(), [], ""
    for case, *obstacles in zip(cases, *(lab.unsupported(worker, cases) for worker in workers), strict=True):
        refusals = [(w, o) for w, o in zip(workers, obstacles, strict=True) if o and o.status == Status.SKIPPED]
        if not refusals:
            shared.append(case)
            continue
        reason = f"{refusals[0][0].label} does not take {lab.kernel.label(case)}: {refusals[0][1].message}."
        if lab.selection.sized:
            lab.notice(reason)
    if not shared:
        raise UsageError(f"No case suits both sides. {reason}")
    if len(shared) < len(cases) and not lab.selection.sized:
        lab.notice(f"Ran the {len(shared)} of the suite's {len(cases)} cases that both sides support.")
    return shared


def _compare(lab: Lab, workers: list[Worker], case: CaseValues, rules: Rules, budget_s: float) -> None:
    results = [lab.add(worker, case, lab.verify(worker, case)) for worker in workers]
    if not all([can_be_timed(lab, result) for result in results]):  # noqa: C419  (each side gives its notice)
        return
    samplers = [Sampler(lab, worker, result, rules.cache) for worker, result in zip(workers, results, strict=True)]
    clock = "call" if lab.on_cpu else lab.kernel.clock
    order, deadline = random.Random(lab.settings.seed), time.monotonic() + budget_s
    for rounds in range(_MOST_ROUNDS):
        if not all(sampler.working for sampler in samplers) or (
            rounds >= _FEWEST_ROUNDS and time.monotonic() > deadline
        ):
            break
        for sampler in order.sample(samplers, len(samplers)):
            sampler.sample(clock)
    for sampler in samplers:
        sampler.finish()
    a, b = (result.timing for result in results)
    if a and b:
        ratio = stats.paired_ratio(a.samples, b.samples)
        verdict = stats.verdict(ratio, rules.min_effect)
        lab.record.comparisons.append(
            Comparison(results[0].label, len(a.samples), ratio.value, [ratio.low, ratio.high], verdict)
        )
