"""The programs under examples/ and the code in the manual run as they are written."""

import re
import runpy

import pytest
from ops_support import on_kernels
from support import ROOT

from klab import ops

SMALL = {
    "soap_step": "--layers 2 --n 4",
    "gaussian_process": "--batch 3 --points 40",
    "mamba_block": "--batch 2 --length 9 --dim 8",
}


@pytest.fixture
def run_example(monkeypatch):
    def run(name, flags):
        monkeypatch.syspath_prepend(ROOT / "examples")
        monkeypatch.setattr("sys.argv", [name, *flags.split()])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")

    return run


@pytest.mark.parametrize("name", SMALL)
def test_an_example_agrees_with_torch_and_prints_both_times(name, device, run_example, capsys):
    with on_kernels():
        run_example(name, f"{SMALL[name]} --repeats 1 --device {device}")
    assert re.search(r"agree to .* [\d.]+ ms with torch and [\d.]+ ms with klab", capsys.readouterr().out)


@pytest.mark.parametrize("factor", [1.01, float("nan")])
def test_an_example_notices_a_wrong_result(factor, run_example, monkeypatch):
    monkeypatch.setattr("klab.ops._qr.QR.call", lambda a, *_: (factor * ops._qr.QR.by_torch(a, None, "reduced").Q, a))
    with pytest.raises(SystemExit, match="results differ"):
        run_example("soap_step", f"{SMALL['soap_step']} --device cpu")


def test_the_manuals_code(capsys):
    page, names = (ROOT / "docs/ops.md").read_text(encoding="utf-8"), {}
    with on_kernels():
        for block in re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
            exec(block, names)
    assert capsys.readouterr().out.splitlines()[-1] in page
