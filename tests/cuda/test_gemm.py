import itertools

import pytest
import torch

from klab import cuda
from klab.cuda import cublas

LAYOUTS = list(itertools.product([False, True], repeat=3))


def view(batch, rows, columns, transposed, device="cpu", dtype=torch.float32):
    """A slice of a larger tensor."""
    if transposed:
        return view(batch, columns, rows, False, device, dtype).mT
    return torch.randn(*batch, rows + 2, columns + 8).to(device, dtype)[..., 1 : rows + 1, 4 : columns + 4]


def error(out, expected):
    return ((out - expected).norm() / expected.norm()).item()


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["ieee", "tf32"])
def torch_precision(request):
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = request.param
    yield request.param
    torch.backends.cuda.matmul.fp32_precision = before


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("batch", [(), (3,)])
def test_every_layout_matches_float64(device, dtype, batch):
    for (ta, tb, tc), (m, n, k) in itertools.product(LAYOUTS, [(40, 24, 56), (1, 7, 5), (7, 1, 1)]):
        a, b = view(batch, m, k, ta, device, dtype), view(batch, k, n, tb, device, dtype)
        out = view(batch, m, n, tc, device)
        expected = -2 * a.double() @ b.double() + 0.5 * out.double()
        cuda.gemm(a, b, out, alpha=-2, beta=0.5)
        assert error(out, expected) < 2e-6


def test_precision_is_the_calls_not_torchs(device, torch_precision):
    a, b, out = torch.randn(3, 512, 512, device=device)
    expected = a.double() @ b.double()
    torch_before = a @ b
    cuda.gemm(a, b, out, math="tf32")
    assert 2e-5 < error(out, expected) < 2e-3
    cuda.gemm(a, b, out, math="fp32")
    assert error(out, expected) < 2e-6
    assert torch.backends.cuda.matmul.fp32_precision == torch_precision
    assert torch.equal(a @ b, torch_before)


@pytest.mark.parametrize("k", [0, 4])
def test_beta_zero_ignores_what_out_held(device, k):
    out = torch.full((2, 3, 5), torch.nan, device=device)
    cuda.gemm(out.new_ones(3, k), out.new_ones(2, k, 5), out)
    assert (out == k).all()


def test_meta_tensors_launch_nothing():
    x = torch.empty(4, 4, device="meta")
    with cuda.observe() as launches:
        cuda.gemm(x, x, x)
    assert launches == []


def test_bad_operands_are_refused():
    x = torch.zeros(4, 4)
    with pytest.raises(ValueError, match=r"cannot multiply \(4, 4\) by \(3, 4\)"):
        cuda.gemm(x, x[:3], x)
    with pytest.raises(ValueError, match="`b` has shape"):
        cuda.gemm(x, torch.zeros(8, 8)[::2, ::2], x)
    with pytest.raises(ValueError, match="'fp32' or 'tf32'"):
        cuda.gemm(x, x, x, math="fp8")
    with pytest.raises(TypeError, match="must both be"):
        cuda.gemm(x, x.half(), x)
    with pytest.raises(TypeError, match="are on meta"):
        cuda.gemm(x.to("meta"), x, x)


@pytest.mark.parametrize(("m", "n", "k"), [(4, 3, 5), (1, 3, 5), (4, 1, 1)])
def test_the_cublas_plan_describes_the_views(m, n, k):
    def column_major(tensor, rows, columns, transposed, described):
        _, leading, batch_stride = described[:3]
        assert leading >= (columns if transposed else rows)
        strides = (leading, 1) if transposed else (1, leading)
        return tensor.as_strided((2, rows, columns), (batch_stride.value, *strides))

    for ta, tb, tc in LAYOUTS:
        a, b, out = view((2,), m, k, ta), view((), k, n, tb), view((2,), m, n, tc)
        plan = cublas.plan(*((x.shape, x.stride(), x.dtype) for x in (a, b, out)), "fp32")
        left, right = (b, a) if plan.swapped else (a, b)
        transpose_left, transpose_right, rows, columns, depth = plan.sizes
        column_major(out, rows, columns, False, plan.rest).copy_(
            column_major(left, rows, depth, transpose_left, plan.left)
            @ column_major(right, depth, columns, transpose_right, plan.right)
        )
        torch.testing.assert_close(out, a @ b)


@pytest.mark.gpu
@pytest.mark.parametrize("batch", [(), (3,)])
def test_a_graph_captures_gemm(batch):
    a, out = torch.ones(*batch, 64, 64, device="cuda"), torch.zeros(*batch, 64, 64, device="cuda")
    cuda.gemm(a, a, out, alpha=0.0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        cuda.gemm(a, a, out, alpha=2.0, beta=1.0)
    graph.replay()
    graph.replay()
    assert (out == 256).all()
