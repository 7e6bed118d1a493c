import os
import shutil
import subprocess
from contextlib import closing
from functools import cache

import pytest
from support import Bench

from klab.runner.processes import META_SHAPES, Nursery

# The suite runs one process a core; more threads than that only make them wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@cache
def has_gpu():
    return (
        shutil.which("nvidia-smi") is not None
        and subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test on the CPU back end, and again on the GPU under `make test-gpu`."""
    return request.param


@pytest.fixture(scope="session")
def nursery():
    """Forks the workers of most commands, so that they need not each import torch."""
    with closing(Nursery(META_SHAPES)) as nursery:
        yield nursery


@pytest.fixture
def lab(tmp_path, nursery):
    (tmp_path / "experiments").mkdir()
    return Bench(tmp_path, nursery)


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory, nursery):
    """One workspace for a whole test file: a further variant costs less than a further command."""
    root = tmp_path_factory.mktemp("workspace")
    (root / "experiments").mkdir()
    return Bench(root, nursery)
