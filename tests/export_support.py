"""Bundles in the test's own process, which takes milliseconds where the command takes seconds."""

from klab.catalog.kernels import KernelSource
from klab.catalog.variants import AUTO, parse_variant
from klab.export.bundle import Target, bundle
from klab.export.choices import default_choices
from klab.export.entry import Routing
from klab.export.origins import Origins
from klab.workspace import Workspace


def bundled(lab, variant, kernel="double", launch="default", offered="custom_kernel"):
    ref = parse_variant(variant, KernelSource(kernel, Workspace(lab.root).kernel_roots))
    origins = Origins(ref)
    routing = Routing(default_choices(origins)) if variant == AUTO else Routing.only(ref)
    return bundle(origins, routing, Target(offered, launch, for_leaderboard=launch != "current")).code
