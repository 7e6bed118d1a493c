"""QR at precision="fast", which rounds its updates wherever the published gate allows."""

from typing import get_args

import pytest
import torch
from linalg_support import assert_same_bits, made

from klab import cuda
from klab.kernels.qr import auto, dataflow, spec


@pytest.fixture(autouse=True)
def on_hopper(device):
    if cuda.card(device).arch != 90:
        pytest.skip("only sm_90 rounds")


def missed_tiers(a):
    gates = spec.check(spec.Case(), (a,), dataflow.run(a, update="fp16"))
    return {name for name, error, bound, _ in gates if not (error <= bound).all()}


def test_only_fast_cases_with_a_long_side_round():
    routes = [
        auto.route(spec.Case(1, n, m, precision=precision))
        for n, m, precision in [
            (512, 512, "fast"),
            (512, 128, "fast"),
            (512, 512, "fp32"),
            (352, 352, "fast"),
            (32, 512, "fast"),
        ]
    ]
    assert routes == ["dataflow:update=fp16"] * 2 + ["dataflow"] * 3


@pytest.mark.parametrize(("m", "n"), [(128, 512), pytest.param(512, 512, marks=pytest.mark.slow)])
def test_every_family_passes_the_published_gate_and_q_stays_orthogonal(device, m, n):
    missed = {
        family: missed_tiers(made(spec, spec.Case(1, n, m, 0, family), device)) for family in get_args(spec.Family)
    }
    assert missed["dense"] == set().union(*missed.values()) == {"strict: residual"}


def test_columns_that_lie_in_a_few_rows_are_not_rounded(device):
    a = made(spec, spec.Case(2, 512, 128, cond=0), device)
    a *= torch.rand_like(a) < 0.05
    assert missed_tiers(a) == set()


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_columns_whose_squares_leave_float32_are_not_rounded(device, scale):
    assert missed_tiers(made(spec, spec.Case(1, 512, 128, cond=0), device) * scale) == set()


def test_a_bad_matrix_harms_no_other_and_the_order_of_threads_changes_no_bit(device):
    a = made(spec, spec.Case(2, 512, 128), device)
    h, tau = dataflow.run(a, update="fp16")
    a[0, 50, 70] = torch.nan
    with cuda.checked():
        cuda.set_schedule_seed(1)
        bad_h, bad_tau = dataflow.run(a, update="fp16")
        cuda.set_schedule_seed(0)
    assert not bad_h[0].isfinite().all()
    assert_same_bits((bad_h[1], bad_tau[1]), (h[1], tau[1]))


@pytest.mark.slow
def test_a_cluster_votes_as_one(device):
    a = made(spec, spec.Case(1, 132, 1100, cond=0), device)
    with cuda.checked():
        assert missed_tiers(a) == {"strict: residual"}
        a[:, 32:] *= 1e-3  # only one warpgroup sees where the weight lies
        assert missed_tiers(a) == set()
