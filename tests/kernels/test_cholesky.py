"""The routed Cholesky kernels: gates, `info`, and the inputs that have broken other libraries."""

import math
import random
from typing import get_args

import pytest
import torch
from linalg_support import assert_replays_and_overlaps, assert_same_bits, assert_within_gates, cholesky, made, views_of

from klab import cuda
from klab.kernels.cholesky import auto, baddbmm, block, dataflow, panels, registers, shared, spec

# For `registers`, for `block` with one tile and with two, and for `dataflow`.
SIZES = [16, 50, 99, 150]


@pytest.mark.parametrize("n", SIZES)
def test_every_family_passes_both_gates(device, n):
    for family in get_args(spec.Family):
        a = made(spec, spec.Case(3, n, case=family), device)
        assert_within_gates(spec, a, cholesky(a))


@pytest.mark.parametrize(("batch", "n"), [(37, 3), (21, 6), (5, 17)])
def test_small_sizes_whose_rows_are_not_whole_vectors(device, batch, n):
    a = made(spec, spec.Case(batch, n, case="mixed"), device)
    assert_within_gates(spec, a, registers.run(a))
    assert_within_gates(spec, a, cholesky(a))


@pytest.fixture
def nan_in_new_tensors():
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("nan_in_new_tensors")
def test_every_entry_is_written_however_rows_lie_in_sectors(device):
    for n in (*range(65, 73), *range(193, 201)):
        a = made(spec, spec.Case(2, n), device)
        assert_within_gates(spec, a, cholesky(a))


@pytest.mark.usefixtures("nan_in_new_tensors")
@pytest.mark.parametrize(("variant", "n"), [(block, 99), (dataflow, 132)])
def test_storing_by_columns_changes_no_bit(device, variant, n):
    a = made(spec, spec.Case(2, n), device)
    by_columns = variant.run(a, True)
    assert by_columns[0].mT.is_contiguous()
    assert_same_bits(by_columns, variant.run(a))


@pytest.fixture
def ampere():
    cuda.pretend(cuda.CARDS["A100"])
    yield
    cuda.pretend(None)


@pytest.mark.usefixtures("ampere")
@pytest.mark.parametrize("n", [102, 203])
def test_cards_without_wgmma(n):
    a = made(spec, spec.Case(1, n, case="rbf"), "cpu")
    with cuda.observe() as launches:
        assert_within_gates(spec, a, cholesky(a))
    assert launches[-1].source.name in ("block.cu", "dataflow.cu")


def test_wide_panels_take_over_where_the_factor_outgrows_l2():
    assert [auto.route(spec.Case(4, n)) for n in (4096, 7000, 8192)] == ["dataflow", "dataflow", "panels"]


def test_random_sizes_pass_both_gates(device):
    draw = random.Random(6)
    for seed in range(12):
        case = spec.Case(draw.randint(1, 3), draw.randint(33, 300), case=draw.choice(get_args(spec.Family)))
        a = made(spec, case, device, seed)
        assert_within_gates(spec, a, cholesky(a))


@pytest.mark.parametrize("n", [256, 301])
def test_wide_panels_pass_both_gates(device, n):
    for family in ("lowrank", "smooth", "tiny"):
        a = made(spec, spec.Case(2, n, case=family), device)
        assert_within_gates(spec, a, panels.run(a, width=128, depth=64))


@pytest.mark.parametrize("jitter", [1e-3, 1e-5])
@pytest.mark.parametrize("n", [512, 1024])
def test_gaussian_process_matrices_that_lapack_factors(device, n, jitter):
    torch.manual_seed(n)
    points = torch.rand(2 if device == "cpu" else 32, n, 1, dtype=torch.float64)
    a = (torch.exp(-((points - points.mT) ** 2) / (2 * 0.1**2)) + jitter * torch.eye(n)).float()
    a = a[torch.linalg.cholesky_ex(a).info == 0].to(device)
    assert len(a)
    assert_within_gates(spec, a, cholesky(a))


@pytest.mark.parametrize(
    ("matrix", "info"),
    [
        ([[1, 1], [1, 1]], 2),
        ([[math.nan] * 2] * 2, 1),
        ([[4, 0], [math.nan, 5]], 2),
        ([[-2, 1], [1, -2]], 1),
        ([[0]], 1),
        ([[9]], 0),
    ],
)
def test_small_matrices_get_lapacks_info(device, matrix, info):
    factor, got = cholesky(torch.tensor(matrix, dtype=torch.float32, device=device))
    assert (got.item(), got.dtype, got.shape) == (info, torch.int32, ())
    assert info or factor.item() == 3


@pytest.mark.parametrize("n", SIZES)
def test_a_bad_pivot_is_reported_and_harms_no_neighbour(device, n):
    rows = sorted({0, 7, 8, min(63, n - 2), min(64, n - 2), n - 1})
    good = made(spec, spec.Case(2 * len(rows), n), device)
    expected, _ = cholesky(good)
    for spoil in (-1.0, 0.0, math.nan, "large"):
        a = good.clone()
        for matrix, row in zip(a[::2], rows, strict=True):
            if spoil == "large":  # an entry that fp16 cannot hold, where the first row has none to spoil
                matrix[row, 0] = 1e6 if row else -1
            else:
                matrix[row, row] = spoil
        factor, info = cholesky(a)
        assert info.tolist() == [code for row in rows for code in (row + 1, 0)]
        assert_same_bits([factor[1::2]], [expected[1::2]])


@pytest.mark.parametrize("n", [4, 50, 150])
def test_no_variant_returns_nan_without_saying_so(device, n):
    spoilt = [(i, j, value) for i, j in [(2, 2), (n - 1, n - 1), (n - 1, 0)] for value in (math.inf, -math.inf)]
    a = torch.eye(n, device=device).repeat(len(spoilt), 1, 1)
    for matrix, (i, j, value) in zip(a, spoilt, strict=True):
        matrix[i, j] = value
    for run in (cholesky, shared.run, lambda a: baddbmm.run(a, block=16, update="fp32")):
        factor, info = run(a)
        assert info[factor.isnan().flatten(1).any(dim=1)].all()
    assert cholesky(a)[1].tolist() == [i + 1 for i, _, _ in spoilt]


@pytest.mark.gpu
@pytest.mark.parametrize("n", [64, 128, 1000, 4096, 10_000, 16_384])
def test_smooth_matrices_are_factored_with_the_least_jitter_that_torch_needs(n):
    for a in made(spec, spec.Case(3, n, cond=12, case="smooth"), "cuda"):
        for jitter in (5e-7 * 2**step for step in range(16)):
            a.diagonal().fill_(1 + jitter)
            if not torch.linalg.cholesky_ex(a).info:
                break
        assert_within_gates(spec, a[None], cholesky(a[None]))


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "jitter"), [(10_000, 1e-4), (16_384, 3e-4)])
def test_large_gaussian_process_matrices(n, jitter):
    points = torch.arange(n, dtype=torch.float64, device="cuda") / n
    a = (-((points[:, None] - points) ** 2) / 0.02).exp_().float()[None]
    a[0].diagonal().add_(jitter)
    assert_within_gates(spec, a, cholesky(a))


def test_a_nan_of_all_ones_is_not_taken_for_a_missing_result(device):
    a = made(spec, spec.Case(1, 150), device)
    a.view(torch.int32)[0, 5:64, 3] = -1
    assert cholesky(a)[1].tolist() == [6]


@pytest.mark.parametrize("n", SIZES)
def test_the_upper_triangle_is_never_used(device, n):
    a = made(spec, spec.Case(2, n), device)
    assert_same_bits(cholesky(a + torch.full_like(a, math.nan).triu(1)), cholesky(a))


@pytest.mark.parametrize("n", SIZES)
def test_rows_of_wildly_different_scales(device, n):
    scale = torch.logspace(-15, 15, n, device=device)[torch.randperm(n)]
    a = made(spec, spec.Case(2, n), device) * scale * scale[:, None]
    assert_within_gates(spec, a, cholesky(a))


@pytest.mark.parametrize("n", SIZES)
def test_views_and_batch_dimensions_change_no_bit(device, n):
    a = made(spec, spec.Case(4, n), device)
    factor, info = cholesky(a)
    for view in views_of(a):
        assert_same_bits(cholesky(view), (factor, info))
    assert_same_bits(cholesky(a.view(2, 2, n, n)), (factor.view(2, 2, n, n), info.view(2, 2)))
    assert_same_bits(cholesky(a[1].expand(3, n, n)), (factor[1].expand(3, n, n), info[:3]))


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (0, 50, 50), (0, 150, 150)])
def test_empty_input_launches_nothing(device, shape):
    with cuda.observe() as launches:
        factor, info = cholesky(torch.empty(shape, device=device))
    assert (factor.shape, info.dtype, info.tolist(), launches) == (shape, torch.int32, [0] * shape[0], [])


@pytest.mark.slow
def test_groups_of_a_batch_and_the_depth_of_updates_change_no_bit(device):
    a = made(spec, spec.Case(5, 330, case="smooth"), device)
    whole = dataflow.run(a)
    assert_same_bits(dataflow.run(a, group=2), whole)
    for width, depth in [(64, 192), (128, 256)]:
        plain = panels.run(a[:2], width=width, depth=width)
        assert_within_gates(spec, a[:2], plain)
        # A panel's first diagonal tile takes its last product whole, where `dataflow` takes it in halves.
        assert_same_bits([plain[0][..., :width]], [whole[0][:2, :, :width]])
        for view in views_of(a[:2]):
            assert_same_bits(panels.run(view, width=width, depth=depth), plain)


@pytest.mark.parametrize("n", [12, 99, 150])
def test_no_overrun_or_race_in_either_thread_order(n):
    a = made(spec, spec.Case(2, n), "cpu")
    results = []
    with cuda.checked():
        for seed in (1, 0):
            cuda.set_schedule_seed(seed)
            results.append(cholesky(a))
    assert_same_bits(*results)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("batch", "n"), [(65_536, 2), (524_281, 2), (2**19 + 1, 32), (2**21 + 1, 32), (2**17 + 1, 128)]
)
def test_batches_beyond_grid_and_offset_limits(batch, n):
    roots = (torch.arange(batch, device="cuda") % 7 + 1.0)[:, None, None]
    identity = torch.eye(n, device="cuda")
    factor, info = cholesky(roots.square() * identity)
    assert not info.any()
    torch.testing.assert_close(factor[-3:], roots[-3:] * identity)
    torch.testing.assert_close(factor.sum(dim=(1, 2)), n * roots.flatten())


@pytest.mark.gpu
def test_a_graph_replays_on_new_values_and_two_streams_do_not_meet():
    a, b = (made(spec, spec.Case(8, 1024), "cuda", seed) for seed in (0, 1))
    assert_replays_and_overlaps(cholesky, a, b)
    assert_replays_and_overlaps(lambda a: panels.run(a, width=256), a, b)
