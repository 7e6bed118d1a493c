"""The routed QR kernels: gates, LAPACK's conventions, and the inputs that have broken other libraries."""

import math
import random
from dataclasses import replace
from typing import get_args

import pytest
import torch
from linalg_support import assert_replays_and_overlaps, assert_same_bits, assert_within_gates, geqrf, made, views_of

from klab import cuda
from klab.kernels.qr import dataflow, spec
from klab.kernels.qr._fast.form_q.form_q import form_qr
from klab.kernels.qr._fast.sm80_dataflow.narrow import choose_team
from klab.kernels.qr._fast.sm90_dataflow.wide import WideTeam, choose_wide_team

# One size for `warp`, and two for `dataflow`: three narrow strips with a ragged last chunk, and two wide ones, of which
# the first is tall enough for its Gram matrices.
SIZES = [29, 70, 100]


@pytest.mark.parametrize("n", SIZES)
def test_every_family_passes_both_gates(device, n):
    for family in get_args(spec.Family):
        a = made(spec, spec.Case(3, n, case=family), device)
        assert_within_gates(spec, a, geqrf(a))


def test_random_shapes_pass_both_gates(device):
    draw = random.Random(5)
    for seed in range(12):
        m, n = draw.randint(65, 96), draw.randint(1, 140)
        a = made(spec, spec.Case(draw.randint(1, 3), n, m, case=draw.choice(get_args(spec.Family))), device, seed)
        assert_within_gates(spec, a, geqrf(a))


def test_wide_strips_take_any_number_of_columns(device):
    for m, n in ((97, 36), (128, 68), (112, 96), (97, 132), (128, 200)):
        a = made(spec, spec.Case(1, n, m), device)
        assert_within_gates(spec, a, geqrf(a))


def test_the_last_corner_may_have_any_size(device):
    for m, n in ((97, 97), (112, 112), (113, 113), (127, 128), (128, 128), (125, 110)):
        a = made(spec, spec.Case(1, n, m), device)
        assert_within_gates(spec, a, geqrf(a))


def test_a_gram_matrix_is_used_only_while_it_is_accurate(device):
    a = made(spec, spec.Case(12, 64, 100, cond=0), device)
    a += torch.logspace(-0.5, 2, 12, device=device)[:, None, None]  # ever more nearly parallel columns
    assert_within_gates(spec, a, geqrf(a))


@pytest.mark.parametrize("m", [192, 300, 600])
def test_a_band_is_shallow_only_until_an_entry_lies_far_below_it(device, m):
    """Such an entry fills in the later columns, though they came without one."""
    a = made(spec, spec.Case(4, 130, m, cond=0), device).triu_(-5)
    a[1, -1, 3] = a[2, -1, 40] = a[3, 128, 70] = 1
    assert_within_gates(spec, a, geqrf(a))


@pytest.mark.parametrize(
    ("m", "n", "group"), [(100, 130, 1), (97, 170, 3), (520, 66, 3), (97, 200, 1), (270, 196, 3), (520, 132, 3)]
)
def test_one_team_that_takes_every_strip_changes_no_bit(device, monkeypatch, m, n, group):
    if why := dataflow.unsupported(spec.Case(3, n, m), 64):
        pytest.skip(why)
    a = made(spec, spec.Case(3, n, m), device)
    a[1].triu_(-2)
    by_many = dataflow.run(a)
    monkeypatch.setattr(WideTeam, "resident", lambda *_: 1)
    monkeypatch.setattr(dataflow, "_GROUP", group)
    monkeypatch.setattr(dataflow, "_plan", dataflow._plan.__wrapped__)
    with cuda.checked():
        assert_same_bits(dataflow.run(a), by_many)


def test_a_reduced_column_among_others_has_no_reflector(device):
    a = made(spec, spec.Case(2, 64, 100), device)
    a[0, 1:, 0] = a[1, :, 5] = 0
    h, tau = geqrf(a)
    assert_within_gates(spec, a, (h, tau))
    assert (tau == 0).nonzero().tolist() == [[0, 0], [1, 5]]


@pytest.mark.parametrize("width", [32, 64])
def test_a_cluster_of_blocks_shares_a_tall_strip(device, width):
    assert choose_team(1100, cuda.CARDS["H100"]).cluster > 1
    assert choose_wide_team(1100, cuda.CARDS["H100"]).cluster > 2
    if why := dataflow.unsupported(spec.Case(1, 70, 1100), width):
        pytest.skip(why)
    a = made(spec, spec.Case(1, 70, 1100, case="rowscale"), device)
    a[..., 40] = a[..., 39]  # so that one half goes a column at a time
    h, tau = dataflow.run(a, width=width)
    assert_within_gates(spec, a, (h, tau))
    q, r = form_qr(h, tau, 70)
    torch.testing.assert_close(q.double() @ r.double(), a.double(), rtol=0, atol=1e-5)


def test_smaller_cards_get_teams_that_fit():
    for name, tallest in (("H100", 8192), ("A100", 896), ("L4", 512), ("RTX5090", 2048)):
        card = cuda.CARDS[name]
        teams = [choose_team(m, card) for m in range(1, tallest + 1, 16)]
        assert all(team and team.shared_budget <= card.shared_per_block for team in teams), name
        assert card.arch >= 90 or all(team.cluster == 1 for team in teams)
    assert choose_team(2048, cuda.CARDS["A100"]) is None


def test_only_hopper_gets_wide_teams():
    card = cuda.CARDS["H100"]
    assert all(choose_wide_team(m, card) for m in range(1, 8193))
    assert choose_wide_team(8193, card) is None
    assert choose_wide_team(4097, replace(card, sm_count=114)) is None  # which need not have 16 SMs together
    assert [name for name in ("A100", "B200", "RTX5090") if choose_wide_team(512, cuda.CARDS[name])] == []


def test_the_largest_wide_team_fits_in_shared_memory_and_registers():
    card = cuda.CARDS["H100"]
    kernel = choose_wide_team(8192, card).kernel(rounded=True)
    binary = cuda.build(kernel.source, kernel.name, kernel.defines, card.arch)
    assert card.shared_per_block // 2 < binary.least_dynamic_shared_bytes <= card.shared_per_block
    assert binary.stack_bytes == 0 and "serialized" not in binary.log


@pytest.mark.slow
def test_sixteen_blocks_share_a_strip_of_over_4096_rows(device):
    if why := dataflow.unsupported(spec.Case(1, 100, 4200), 64):
        pytest.skip(why)
    a = made(spec, spec.Case(1, 100, 4200), device)
    a[..., 40] = a[..., 39]
    with cuda.checked():
        assert_within_gates(spec, a, dataflow.run(a, width=64))


@pytest.mark.parametrize("n", SIZES)
def test_the_reflectors_are_lapacks(device, n):
    a = made(spec, spec.Case(2, n, cond=0), device)
    for got, expected in zip(geqrf(a), torch.geqrf(a.cpu().double()), strict=True):
        torch.testing.assert_close(got.cpu().double(), expected, rtol=0, atol=2e-3)


def test_a_tiny_scale_is_not_lost(device):
    h, tau = geqrf(1e-20 * torch.tensor([[1.0, 2], [3, 4]], device=device))
    torch.testing.assert_close(h.triu().cpu() * 1e20, torch.tensor([[-3.16228, -4.42719], [0, -0.632456]]))
    assert h[1, 0].item() == pytest.approx(0.720759)
    assert tau.tolist() == pytest.approx([1.316228, 0])


@pytest.mark.parametrize("n", SIZES)
def test_columns_of_wildly_different_scales(device, n):
    a = made(spec, spec.Case(2, n, cond=0), device) * torch.logspace(-30, 30, n, device=device)[torch.randperm(n)]
    assert_within_gates(spec, a, geqrf(a))


@pytest.mark.parametrize("n", SIZES)
def test_exactly_dependent_columns(device, n):
    a = torch.ones(1, n, n, device=device)
    assert_within_gates(spec, a, geqrf(a))


@pytest.mark.parametrize("n", [1, *SIZES])
def test_a_reduced_matrix_comes_back_unchanged(device, n):
    a = made(spec, spec.Case(2, n, case="upper"), device)
    h, tau = geqrf(a)
    assert torch.equal(h, a)
    assert not tau.any()


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 0), (2, 0, 4), (2, 70, 0), (0, 70, 70)])
def test_empty_input_launches_nothing(device, shape):
    with cuda.observe() as launches:
        h, tau = geqrf(torch.empty(shape, device=device))
    assert (h.shape, tau.shape, launches) == (shape, (shape[0], min(shape[1:])), [])


@pytest.mark.parametrize("n", SIZES)
def test_views_and_batch_dimensions_change_no_bit(device, n):
    a = made(spec, spec.Case(4, n), device)
    h, tau = geqrf(a)
    for view in views_of(a):
        assert_same_bits(geqrf(view), (h, tau))
    assert_same_bits(geqrf(a.view(2, 2, n, n)), (h.view(2, 2, n, n), tau.view(2, 2, n)))
    assert_same_bits(geqrf(a[1]), (h[1], tau[1]))


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_bad_matrix_stays_visible_and_harms_no_other(device, n, poison):
    a = made(spec, spec.Case(3, n), device)
    h, tau = geqrf(a)
    a[1, n // 2, 1] = poison
    bad_h, bad_tau = geqrf(a)
    assert not bad_h[1].isfinite().all()
    assert_same_bits((bad_h[::2], bad_tau[::2]), (h[::2], tau[::2]))


def test_groups_and_parts_of_a_batch_change_no_bit(device, monkeypatch):
    a = made(spec, spec.Case(5, 70), device)
    whole = dataflow.run(a)
    monkeypatch.setattr(dataflow, "_GROUP", 2)
    monkeypatch.setattr(dataflow, "matrices_at_once", lambda *_: 3)
    monkeypatch.setattr(dataflow, "_plan", dataflow._plan.__wrapped__)
    with cuda.observe() as launches:
        assert_same_bits(dataflow.run(a), whole)
    assert [launch.name for launch in launches].count("qr_dataflow") == 2


@pytest.mark.parametrize(
    ("m", "n", "columns"), [(29, 7, 7), (29, 7, 29), (7, 29, 7), (70, 70, 70), (70, 40, 70), (70, 99, 70)]
)
def test_q_and_r_match_lapacks(device, m, n, columns):
    a = made(spec, spec.Case(2, n, m, case="rankdef"), "cpu")
    q, r = form_qr(*(tensor.to(device) for tensor in torch.geqrf(a)), columns)
    expected = torch.linalg.qr(a, "complete")
    torch.testing.assert_close(q.cpu(), expected.Q[..., :columns], rtol=0, atol=2e-6)
    torch.testing.assert_close(r.cpu(), expected.R[:, :columns])


@pytest.mark.slow
@pytest.mark.parametrize("m", [33, 129, 257])
def test_q_is_formed_where_a_whole_slot_is_empty(device, m):
    a = made(spec, spec.Case(1, 33, m), "cpu")
    with cuda.checked():
        q, _ = form_qr(*(tensor.to(device) for tensor in torch.geqrf(a)), m)
    torch.testing.assert_close(q.cpu(), torch.linalg.qr(a, "complete").Q, rtol=0, atol=2e-6)


@pytest.mark.parametrize("n", SIZES[1:])
def test_no_overrun_or_race_in_either_thread_order(n):
    a = made(spec, spec.Case(1, n), "cpu")
    results = []
    with cuda.checked():
        for seed in (1, 0):
            cuda.set_schedule_seed(seed)
            results.append(geqrf(a))
    assert_same_bits(*results)


@pytest.mark.gpu
def test_a_graph_replays_on_new_values_and_two_streams_do_not_meet():
    a, b = (made(spec, spec.Case(40, 352), "cuda", seed) for seed in (0, 1))
    assert_replays_and_overlaps(geqrf, a, b)


@pytest.mark.gpu
@pytest.mark.parametrize(("batch", "m", "family"), [(1, 128, "dense"), (70, 288, "mixed"), (1, 544, "dense,band")])
def test_the_sanitizer_finds_nothing(lab, batch, m, family):
    shown = lab.run("verify", "qr", "--batch", batch, "--n", 128, "--m", m, "--case", family, "--sanitize").stdout
    assert "did not finish" not in shown
