"""Imports run one way: cli -> runner -> (JSON) -> worker -> catalog -> kernels -> klab.cuda."""

import ast
import re

import pytest
from support import ROOT


def klab_imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        yield from (name.split(".")[1] for name in names if name.startswith("klab."))


@pytest.mark.parametrize("folder", ["kernels", "klab/cuda"])
def test_kernels_and_the_cuda_layer_never_import_the_harness(folder):
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    assert {(path.name, name) for path in files for name in klab_imports(path) if name != "cuda"} == set()


def test_the_worker_never_imports_the_command_line():
    imported = {name for path in (ROOT / "klab/worker").rglob("*.py") for name in klab_imports(path)}
    assert "catalog" in imported
    assert not imported & {"cli", "runner", "journal", "views"}


def test_the_command_line_process_never_imports_torch(lab):
    outcome = lab.run("bench", "cholesky", "torch", "--n", 8, "--device", "cpu", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +([\w.]+)$", outcome.stderr, re.MULTILINE))
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "triton", "cupy", "click", "matplotlib"}
