"""How much memory a case needs, known before anything is allocated."""

import contextlib
import dataclasses
import math
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import psutil
import torch

from klab.catalog.flags import flags_of
from klab.protocol import TOO_LARGE
from klab.worker.meta_kernels import without_compiler
from klab.worker.subject import Subject
from klab.worker.tensors import tensors_in, total_bytes

# Multiples of a case's inputs and outputs. The default check also holds both in float64.
_WITH_OWN_CHECK, _WITH_DEFAULT_CHECK = 2.5, 3.5
_SURELY_SMALL = 1024  # a product of sizes whose cube still fits anywhere
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

_footprints: WeakKeyDictionary[Subject, dict[str, float]] = WeakKeyDictionary()


def too_large(subject: Subject, case: Any, only_if_free: bool = False) -> str | None:
    """With `only_if_free`, the GPU memory that other processes hold does not count."""
    needed = footprint(subject, case) * (_WITH_OWN_CHECK if subject.spec.has_own_gates else _WITH_DEFAULT_CHECK)
    present = memory(subject.device)
    if only_if_free and subject.device.type == "cuda":
        present = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    if needed <= present:
        return None
    return f"{TOO_LARGE}: checking it takes about {needed / 1e9:,.1f} GB, and there are {present / 1e9:,.1f} GB"


def footprint(subject: Subject, case: Any) -> float:
    """The bytes of a case's inputs and outputs, as well as they can be told."""
    known = _footprints.setdefault(subject, {})
    if (key := repr(dataclasses.astuple(case))) not in known:
        known[key] = _footprint(subject, case)
    return known[key]


def _footprint(subject: Subject, case: Any) -> float:
    if (known := subject.harness.footprint(case)) is not None:
        return known
    if (cost := subject.cost(case)) and cost.get("bytes"):
        return float(cost["bytes"])
    sizes = [getattr(case, flag.name) or 1 for flag in flags_of(type(case)) if flag.is_size]
    product = math.prod(math.prod(size) if isinstance(size, tuple) else size for size in sizes)
    return 2 * total_bytes(shapes(subject, case)) if product > _SURELY_SMALL else product


def shapes(subject: Subject, case: Any) -> list[torch.Tensor]:
    """The inputs without their memory; none if making them needs their values."""
    with contextlib.suppress(Exception), without_compiler(), torch.device("meta"):
        return tensors_in(subject.spec.inputs(case))
    return []


@cache
def memory(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    limits = [psutil.virtual_memory().total]
    for file in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)
