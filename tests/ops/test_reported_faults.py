"""Small inputs on which other libraries have given wrong results."""

import pytest
import torch
import torch.nn.functional as F
from ops_support import assert_close, on_kernels, on_torch, spd

from klab import ops

NAN = float("nan")


@pytest.fixture
def new(device):
    return lambda values: torch.tensor(values, dtype=torch.float32, device=device)


@pytest.fixture
def taps(new):
    return lambda dim: new([1, 2, 3, 4]).repeat(dim, 1)


def test_info_names_the_first_bad_pivot_of_each_matrix(new):
    a = new([[[4, 0], [2, 5]], [[1, 1], [1, 1]], [[NAN, NAN], [NAN, NAN]], [[4, 0], [NAN, 5]], [[-2, 0], [0, -2]]])
    with on_kernels():
        factor, info = ops.cholesky_ex(a)
    assert info.tolist() == [0, 2, 1, 2, 1]
    assert_close(factor[0], new([[2, 0], [1, 2]]))
    with pytest.raises(torch.linalg.LinAlgError, match=r"Batch element 1.*order 2"):
        ops.cholesky(a)


def test_empty_and_single_elements(new, device):
    for shape in ((0, 3, 3), (2, 0, 0)):
        with on_torch():
            factor, info = ops.cholesky_ex(torch.ones(shape, device=device))
            assert ops.geqrf(factor).tau.shape == shape[:2]
        assert (factor.shape, info.shape, info.dtype) == (shape, shape[:1], torch.int32)
    assert_close(ops.cholesky(new([[9]])), new([[3]]))
    assert ops.cholesky_ex(new([[0]])).info == 1
    assert [part.item() for part in ops.geqrf(new([[-3]]))] == [-3, 0]


def test_qr_of_tiny_values_beside_a_nan(new):
    h, tau = ops.geqrf(new([[[1e-20, 2e-20], [3e-20, 4e-20]], [[NAN, 1], [1, 1]]]))
    assert_close(h[0].triu() * 1e20, new([[-3.1623, -4.4272], [0, -0.63246]]))
    assert_close([h[0, 1, 0], tau[0]], [new(0.72076), new([1.31623, 0])])
    assert h[1].isnan().any()


@pytest.mark.parametrize("factor", [ops.cholesky, ops.qr])
def test_views_give_what_their_copies_give(factor, device):
    a = spd(6, 2).to(device)
    shifted = torch.cat([a.new_zeros(1), a.flatten()])[1:].view(a.shape)
    for view in (a.mT, a[::2], shifted, a[0].expand(5, 2, 2)):
        assert_close(factor(view), factor(view.contiguous()), tolerance=0)


def test_an_unaligned_slice_and_a_nan(new, taps):
    x = new([0, 1, 2, 3, 4, 5]).repeat(2, 3, 1)[..., 1:]
    assert (ops.causal_conv1d(x, taps(3)) == new([4, 11, 20, 30, 40])).all()
    y = ops.causal_conv1d(new([[[1, NAN, 1, 1, 1, 1, 1]]]).repeat(2, 3, 1), taps(3))
    assert (y.nan_to_num(-1) == new([4, -1, -1, -1, -1, 10, 10])).all()


def test_packed_sequences_with_and_without_a_state(new, taps):
    x, ids = new([[1], [2], [3], [4], [5]]).repeat(1, 1, 8).mT, new([[0, 0, 0, 1, 1]]).int()
    assert (ops.causal_conv1d(x, taps(8), seq_idx=ids) == new([4, 11, 20, 16, 32])).all()
    y = ops.causal_conv1d(x, taps(8), seq_idx=ids, initial_states=new([7, 8, 9]).expand(1, 8, 3))
    assert (y == new([54, 37, 29, 16, 32])).all()


def test_states_and_their_gradients(new, taps):
    def run(x, state):
        leaves = [new([[x]]).requires_grad_(), taps(1).requires_grad_(), new([[state]]).requires_grad_()]
        return leaves, *ops.causal_conv1d(*leaves[:2], initial_states=leaves[2], return_final_states=True)

    def listed(*tensors):
        return [tensor.flatten().tolist() for tensor in tensors]

    assert listed(*run([1] * 1026, [0, 0, 0])[1:]) == [[4, 7, 9] + [10] * 1023, [1, 1, 1]]
    leaves, y, final = run([5], [1, 2, 3])
    found = torch.autograd.grad(final, leaves, new([[[10, 20, 30]]]))
    assert listed(y, final, *found) == [[34], [2, 3, 5], [30], [0] * 4, [0, 10, 20]]
    leaves, y, _ = run([1, 2, 3, 4, 5], [0, 0, 0])
    assert listed(*torch.autograd.grad(y.sum(), leaves)) == [[10, 10, 9, 7, 4], [3, 6, 10, 15], [1, 3, 6]]


def test_corners_of_the_transposed_convolution(new, device):
    ones = torch.ones(1, 1, 2, 2, device=device)
    with pytest.raises(RuntimeError, match="side of 0"):
        ops.conv_transpose2d(ones, ones, stride=2, padding=2)
    y = ops.conv_transpose2d(new([[[[1]]]]), ones, new([0.5]), output_padding=1, dilation=2)
    assert torch.equal(y[0, 0], 0.5 + new([1, 0, 1, 0]).outer(new([1, 0, 1, 0])))
    infinite = ops.conv_transpose2d(ones.new_ones(1, 1, 4, 4).half(), ones.new_full((1, 1, 3, 3), torch.inf).half())
    assert infinite.numel() == 36 and not infinite.isfinite().any()


def test_channels_last_stays_channels_last(device):
    x = torch.randn(2, 45, 4, 4, device=device).half().contiguous(memory_format=torch.channels_last)
    weight = torch.randn(45, 90, 2, 2, device=device).half()
    y = ops.conv_transpose2d(x, weight, stride=2, padding=1)
    assert_close(y, F.conv_transpose2d(x.double(), weight.double(), stride=2, padding=1), tolerance=0.05)
    assert y.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.gpu
def test_batches_beyond_a_grids_limit():
    eye = torch.eye(2, device="cuda")
    with on_kernels():
        assert (ops.cholesky(eye.expand(524_281, 2, 2)) == eye).all()
        x, weight = torch.arange(1.0, 5.0).cuda(), torch.tensor([1.0, 10.0]).cuda()
        for batch, dim in ((1, 65_536), (65_536, 1)):
            y = ops.causal_conv1d(x.repeat(batch, dim, 1), weight.repeat(dim, 1))
            assert (y.cpu() == torch.tensor([10, 21, 32, 43])).all()


@pytest.mark.gpu
def test_a_very_tall_matrix_is_factored():
    a = torch.randn(40_000, 5, device="cuda")
    q, r = ops.qr(a)
    assert_close(q.double() @ r.double(), a, tolerance=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("jitter", [1e-3, 1e-5])
def test_tf32_does_not_spoil_a_gaussian_process(jitter, set_precision):
    points = torch.linspace(0, 1, 512, dtype=torch.float64)
    a = ((-0.5 * ((points[:, None] - points) / 0.1) ** 2).exp() + jitter * torch.eye(512)).float().cuda()
    alone = ops.cholesky_ex(a)
    set_precision(torch.backends.cuda.matmul, "tf32")
    factor, info = ops.cholesky_ex(a.expand(3, 512, 512))
    assert info.tolist() == [0, 0, 0] and torch.equal(factor[2], alone.L)
