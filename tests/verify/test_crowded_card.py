"""Memory that other processes hold must cost a variant neither its good name nor a part of its check."""

from unittest.mock import Mock

import pytest
import torch

from klab.records import Status
from klab.worker import server
from klab.worker.machine import is_crowded_out

GB = 10**9
NO_HANDLE = "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"
SPEC = """
    from dataclasses import dataclass
    import torch

    @dataclass(frozen=True)
    class Case:
        batch: int = 2
        n: int = 32

    def inputs(case):
        return (torch.randn(case.batch, case.n).requires_grad_(),)

    def reference(x):
        return x.sin()
"""
FILLS_THE_CARD = """
    import torch

    def run(x):
        torch.cuda.mem_get_info = lambda: (0, 10**12)
        raise {error}
"""


@pytest.mark.parametrize(
    ("error", "free", "own", "expected"),
    [
        (torch.OutOfMemoryError("Tried to allocate 2.00 MiB"), 0, 1, True),
        (RuntimeError("CUDA error: out of memory"), 0, 1, True),
        (RuntimeError(NO_HANDLE), 1, 45, True),
        (torch.OutOfMemoryError("Tried to allocate 900.00 GiB"), 50, 1, False),
        (torch.OutOfMemoryError("Tried to allocate 8.00 GiB"), 2, 75, False),
        (MemoryError(), 0, 1, False),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), 0, 1, False),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), 0, 1, False),
    ],
)
def test_whose_fault_a_lack_of_memory_is(monkeypatch, error, free, own, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free * GB, 80 * GB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: own * GB)
    assert is_crowded_out(error) is expected


def test_a_card_without_room_for_a_context_is_not_the_kernels_fault(monkeypatch):
    error = torch.AcceleratorError("CUDA error: out of memory")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", Mock(side_effect=error))
    reply = server._failure(error)
    assert reply["status"] == Status.UNAVAILABLE
    assert "other processes hold" in reply["message"]


def test_gradients_are_not_dropped_when_the_reference_lacks_memory_once(lab):
    short_once = f"""
    failures = [RuntimeError({NO_HANDLE!r})]

    def reference(x):
        if failures:
            raise failures.pop()
        return x.sin()
    """
    lab.kernel("sine", SPEC + short_once, wrong_slope="def run(x):\n    return x.detach().sin() + (x - x.detach())\n")
    page = lab.run("verify", "sine", "wrong_slope", "--batch", 2, "--device", "cpu", status=1).stdout
    assert "ALLOC_FAILED" in page


@pytest.mark.gpu
@pytest.mark.parametrize("error", ["torch.OutOfMemoryError('2 MiB')", f"RuntimeError({NO_HANDLE!r})"])
def test_a_full_card_is_the_machines_fault(lab, error):
    lab.kernel("sine", SPEC, starved=FILLS_THE_CARD.format(error=error))
    page = lab.run("verify", "sine", "starved", "--batch", 2, status=3).stdout
    assert "other processes hold" in page


@pytest.mark.gpu
def test_the_longest_case_needs_its_memory_free(lab):
    nearly_full = "\n    torch.cuda.mem_get_info = lambda: (10**9, 10**12)\n"
    spec = SPEC.replace(".requires_grad_()", ".half()") + nearly_full
    lab.kernel("sine", spec, right="def run(x):\n    return x.sin()\n")
    own, longest = lab.run("verify", "sine", "right", "--json").checks("right")
    assert (own["status"], longest["status"]) == ("pass", "skipped")
    assert "and there are 1.0 GB" in longest["message"]


@pytest.mark.parametrize("error", ["MemoryError()", f"RuntimeError({NO_HANDLE!r})"])
def test_a_derived_case_that_lacks_memory_is_left_out(lab, error):
    lab.kernel(greedy=f"def run(x):\n    if len(x) > 100:\n        raise {error}\n    return x + x\n")
    record = lab.run("verify", "double", "greedy", "--device", "cpu", "--json").json
    larger = [result["check"] for result in record["derived"] if result["case"]["n"] > 100]
    assert {(check["status"], check["message"]) for check in larger} == {("skipped", "left out for memory")}
