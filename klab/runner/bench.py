"""`klab bench`: verifies and times each variant, beside torch and the card's floor."""

from collections.abc import Sequence

from klab.catalog.variants import BASELINE
from klab.codec import decode
from klab.records import CaseValues, Floor
from klab.runner.client import Worker, WorkerFailure
from klab.runner.lab import Lab
from klab.runner.sampling import Sampler, can_be_timed

_SAMPLING_S = 0.25
_FEWEST_SAMPLES = 3
_MOST_SAMPLES = 100


def bench(lab: Lab, variants: Sequence[str], cache: str) -> None:
    refs = {ref.label: ref for ref in lab.variants([*variants, BASELINE])}
    lab.record.variants = list(refs)
    workers = [lab.worker(ref) for ref in refs.values()]
    lab.identify_machine(workers[0])
    cases = lab.cases()
    if lab.on_cpu:
        lab.notice("These are CPU times. They say nothing of a GPU's.")
    lab.progress.plan(len(workers) * len(cases))
    for worker in workers:
        for case, obstacle in zip(cases, lab.unsupported(worker, cases), strict=True):
            lab.progress.step(f"{worker.label} · {lab.kernel.label(case)}")
            result = lab.add(worker, case, obstacle or lab.verify(worker, case))
            if can_be_timed(lab, result):
                time_alone(lab, Sampler(lab, worker, result, cache))
                result.floor = measure_floor(lab, worker, case, cache)
        worker.close()


def time_alone(lab: Lab, sampler: Sampler) -> None:
    for clock in ("call",) if lab.on_cpu else ("call", "device"):
        sampler.sample_for(clock, _SAMPLING_S, _FEWEST_SAMPLES, _MOST_SAMPLES)
    sampler.finish()


def measure_floor(lab: Lab, worker: Worker, case: CaseValues, cache: str) -> Floor | None:
    try:
        floor = worker.call("floor", case=case, cache=cache)
    except WorkerFailure as failure:
        lab.notice(f"The floor could not be measured: {failure}")
        return None
    return decode(Floor, floor) if floor else None
