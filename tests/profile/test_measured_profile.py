"""The path that a GPU takes, with stand-ins for the GPU and for ncu."""

import json
from pathlib import Path

import pytest

FACTOR = """
    from pretend_gpu import launch

    def update(step):
        launch("void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_128x128>(Params)", 900 - 10 * step, 700 - step)

    def run(x):
        launch("Memcpy DtoD (Device -> Device)", 50, category="gpu_memcpy")
        for step in range(50):
            launch("panel", 9000 if step == 3 else 2000, 640 + len(x))
            update(step)
            launch("void ns::conflict<float>(float*)", 100), launch("stream", 1)
        return 2 * x
"""
FUSED = """
    from pretend_gpu import launch

    def run(x):
        launch("stream", 50_000, len(x) * 100)
        return 2 * x
"""
SLOW_HOST = """
    import time
    from pretend_gpu import launch

    def run(x):
        launch("stream", 1)
        time.sleep(0.01)
        return 2 * x
"""


@pytest.fixture(scope="module")
def klab_profile(shared_lab, with_pretend_gpu):
    shared_lab.kernel(factor=FACTOR, fused=FUSED, slow_host=SLOW_HOST)

    def run(*arguments, **more):
        return shared_lab.run("profile", "double", *arguments, "--device", "cpu", env={**with_pretend_gpu, **more})

    return run


@pytest.fixture(scope="module")
def factored(klab_profile, shared_lab, with_ncu):
    outcome = klab_profile("factor", "--n", 100)
    (logged,) = (shared_lab.root / "experiments/double").glob("*factor*.json")
    return outcome.stdout, logged, json.loads(Path(with_ncu["NCU_WORDS"]).read_text())


def test_the_timeline_has_every_launch_with_its_line_and_gap(factored):
    profile = json.loads(factored[1].read_text())["results"][0]["profile"]
    assert profile["launch_count"] == 201
    assert [(launch["name"], launch["place"]) for launch in profile["launches"][:5]] == [
        ("Memcpy DtoD", "factor.py:7"),
        ("panel", "factor.py:9"),
        ("Kernel2<cutlass_80_tensorop_s1688gemm_128x128>", "factor.py:4"),
        ("conflict", "factor.py:11"),
        ("stream", "factor.py:11"),
    ]
    assert profile["idle_s"] == pytest.approx(200 * 2e-6)
    assert profile["kernels"][0]["seconds"] == pytest.approx(49 * 2e-3 + 9e-3)


def test_ncu_replays_only_the_longest_launch_of_each_kernel_that_matters(factored):
    counters = json.loads(factored[1].read_text())["results"][0]["profile"]["counters"]
    assert {(c["number"], c["seconds"]) for c in counters} == {
        (14, 9000 * 1000 * 1e-9),
        (3, 900 * 1000 * 1e-9),
        (4, 100 * 1000 * 1e-9),
    }


def test_ncu_leaves_the_cards_settings_alone(factored):
    words = " ".join(factored[2])
    for setting in ("--clock-control none", "--pipeline-boost-state dynamic", "--config-file off"):
        assert setting in words


def test_it_explains_each_kernel_and_ends_with_the_bottleneck(factored):
    lines = factored[0].splitlines()
    *body, answer, _, _ = lines
    assert "panel (74% of the GPU's time, in 50 launches) is latency-bound" in answer
    assert "60% of warp time: waiting at a barrier" in answer
    text = " ".join(" ".join(body).split())
    assert '70% sync.cuh:7 asm("bar.sync 0;"); waiting at a barrier' in text
    assert "30% step.cu:12 float v = x[i]; // [bold], first waiting for global memory" in text
    assert "compute-bound 85% of peak, with the most load on tensor cores" in text
    assert "try up to 84%: pad or swizzle shared memory: bank conflicts cause 94% of its passes" in text
    assert len(body) < 70
    assert max(map(len, body)) <= 100


def test_the_report_is_kept_and_the_log_names_no_host_user_or_report(factored, with_ncu):
    report = Path(factored[0].splitlines()[-1].removeprefix("Report: "))
    assert report.is_file()
    assert report.is_relative_to(with_ncu["KLAB_CACHE_DIR"])
    for file in factored[1].parent.iterdir():
        assert "secret" not in file.read_text()
        assert "ncu-rep" not in file.read_text()


def test_one_ncu_process_serves_every_case_and_launches_can_be_chosen(klab_profile):
    outcome = klab_profile("factor", "--launch", "1,6,10", "--json", "--no-log")
    assert outcome.stderr.count("Report: ") == 1
    examined = [[(c["number"], c["grid"][0]) for c in r["profile"]["counters"]] for r in outcome.json["results"]]
    assert examined == [[(6, 704), (10, 704)], [(6, 740), (10, 740)]]
    assert "factor has no kernel launch 1 on n=64." in outcome.json["notices"]


def test_two_variants_stand_side_by_side(klab_profile):
    text = " ".join(klab_profile("fused", "--against", "factor", "--n", 64, "--no-log").stdout.split())
    assert "bound memory latency" in text
    assert "stream is memory-bound: DRAM moves 2.95 TB/s, 88% of its peak" in text


def test_refused_counters_leave_the_remedy_and_the_timeline(klab_profile):
    refusal = "ERR_NVGPUCTRPERM - The user does not have permission to access NVIDIA GPU Performance Counters"
    text = " ".join(klab_profile("slow_host", "--n", 8, "--no-log", NCU_ERROR=refusal).stdout.split())
    assert "NVreg_RestrictProfilingToAdminUsers=0" in text
    assert "50% (registers)" in text
    assert "is launch-bound: the GPU works for only 1.00 µs of it, in 1 launch" in text
    assert "Report:" not in text
