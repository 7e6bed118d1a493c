from pathlib import Path

import pytest

from klab import cuda


@pytest.fixture(autouse=True)
def _defaults(tmp_path_factory, monkeypatch):
    # Many sources here are temporary, and would pile up in the user's cache.
    monkeypatch.setenv("KLAB_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "cuda-cache"))
    yield
    cuda.pretend(None)
    cuda.set_schedule_seed(0)


@pytest.fixture
def write_kernel(tmp_path):
    """Makes a kernel named `k`; its body starts on line 2 when there is no header."""

    def write(parameters, body, header="", **defines):
        path = tmp_path / f"k{len(list(tmp_path.glob('*.cu')))}.cu"
        path.write_text(f'{header}extern "C" __global__ void k({parameters}) {{\n{body}\n}}\n')
        return cuda.kernel(path, "k", **defines)

    return write


@pytest.fixture
def sibling_kernel(request):
    """Finds a kernel in the .cu file beside the test file: warp.cu for test_warp.py."""
    path = Path(request.path)
    source = path.with_name(path.stem.removeprefix("test_") + ".cu")
    return lambda name, **defines: cuda.kernel(source, name, **defines)


@pytest.fixture
def needs_nvrtc():
    pytest.importorskip("cuda.bindings.nvrtc")


@pytest.fixture
def needs_sm90(device):
    if cuda.card(device).arch < 90:
        pytest.skip("needs sm_90")
