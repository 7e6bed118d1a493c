"""`klab verify`: every family at every selected shape, for each variant."""

from collections.abc import Sequence

from klab.runner.lab import Lab


def verify(lab: Lab, variants: Sequence[str]) -> None:
    workers = [lab.worker(ref) for ref in lab.variants(variants)]
    lab.identify_machine(workers[0])
    cases = lab.selection.with_every_family(lab.cases(lab.kernel.awkward))
    lab.progress.plan(len(workers) * len(cases))
    for worker in workers:
        for case, obstacle in zip(cases, lab.unsupported(worker, cases), strict=True):
            lab.progress.step(f"{worker.label} · {lab.kernel.label(case)}")
            lab.add(worker, case, obstacle or lab.verify(worker, case))
        worker.close()
