"""Bad files, unruly kernels, signals and disks."""

import signal
import time

import psutil
import pytest
from support import DOUBLE_SPEC

GOOD = "def run(x):\n    return x + x\n"
CPU = ("--case", "normal", "--device", "cpu", "--json")
WAITS = """
    import os, pathlib, subprocess, sys, time
    def run(x):
        if len(x) == 100:
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            pathlib.Path("writing").write_text(f"{os.getpid()} {child.pid}")
            pathlib.Path("writing").rename("pids")
            time.sleep(600)
        return x + x
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("import torch\ndef run(x:\n", "mine.py:2: SyntaxError"),
        ("def main(x):\n    return x\n", "mine.py:1: a variant needs a function named run"),
        ("import torch\nimport _no_such_helper\n" + GOOD, "mine.py:2: ModuleNotFoundError"),
    ],
)
def test_a_bad_file_gets_its_line_and_cause(lab, text, cause):
    lab.kernel(mine=text)
    assert cause in lab.run("verify", "double", "mine", *CPU, status=2).stderr


def test_a_long_reply_arrives_whole_while_signals_come(lab):
    """The runner signals a busy worker to see its stack, and a signal cuts a write to a full pipe short."""
    lab.kernel(
        mine="""
            import signal
            def run(x):
                signal.signal(signal.SIGALRM, lambda *_: None)
                signal.setitimer(signal.ITIMER_REAL, 1e-3, 1e-3)
                error = ValueError("no")
                error.add_note("a" * 5_000_000 + " the end")
                raise error
        """
    )
    (check,) = lab.run("verify", "double", "mine", "--n", 64, "--timeout", 10, *CPU, status=1).checks("mine")
    assert check["status"] == "error"
    assert check["message"].endswith("a the end")


def test_an_unruly_kernel_corrupts_no_result_and_leaves_no_process(lab):
    lab.kernel(
        floods="""
            import os
            def run(x):
                os.write(1, b'{"klab": "reply", "value": null}\\n' * 30_000 + b"\\xff the end")
                return x + x
        """,
        exits="import sys\ndef run(x):\n    sys.exit(0)\n",
        spawns="""
            import subprocess
            def run(x):
                with open("pids", "a") as pids:
                    print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, file=pids)
                return x + x
        """,
    )
    outcome = lab.run("verify", "double", "floods", "exits", "spawns", "--n", 8, *CPU, status=1)
    floods, exits, spawns = (result["check"] for result in outcome.json["results"])
    assert (floods["status"], exits["status"], spawns["status"]) == ("pass", "error", "pass")
    assert floods["output"].endswith("the end")
    assert len(floods["output"]) <= 2000
    assert "exits.py:3: it called exit" in exits["message"]
    wait_for(lambda: all(map(is_gone, (lab.root / "pids").read_text().split())))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_worker_and_ctrl_c_keeps_the_results(lab, ending):
    lab.kernel(waits=WAITS)
    with lab.start("verify", "double", "waits", "--case", "normal", "--device", "cpu") as klab:
        wait_for((lab.root / "pids").exists)
        klab.send_signal(ending)
        page, errors = klab.communicate()
    wait_for(lambda: all(map(is_gone, (lab.root / "pids").read_text().split())))
    if ending != signal.SIGKILL:
        assert (klab.returncode, errors) == (130, "")
        assert "these results are partial" in page
        assert "waits passes 1 of 1 case" in page


def test_a_log_that_cannot_be_written_costs_only_a_warning(lab):
    lab.kernel(good=GOOD)
    lab.write("experiments/double", "a file where the folder should be")
    outcome = lab.run("verify", "double", "good", "--n", 8, "--note", "an idea", *CPU)
    assert "not logged" in outcome.stderr
    assert outcome.checks("good")[0]["status"] == "pass"


def test_a_folders_name_does_not_make_it_a_library(lab):
    lab.kernel()
    lab.write("python3-work/mine.py", "def run(x):\n    return 1 / 0")
    outcome = lab.run("verify", "double", "python3-work/mine.py", "--n", 8, "--device", "cpu", status=1)
    assert "python3-work/mine.py:2: ZeroDivisionError" in outcome.stdout


def test_every_reproduce_line_runs(lab):
    spec = (
        DOUBLE_SPEC.replace("Case(64), Case(100)", "Case(0), Case(1)")
        + """
    def cpu_sized(case):
        return Case(-1 if case.n == 1 else case.n, case.case)

    inputs = lambda case: (torch.randn(abs(case.n)),)
    cost = lambda case: {"bytes": 8}
    """
    )
    lab.kernel(spec=spec, mine="def run(x): raise ValueError")
    typed = ["verify", "double", "mine", "--case", "normal", "--device", "cpu", "--json"]
    listed, unlisted = (check["reproduce"].split()[1:] for check in lab.run(*typed, status=1).checks("mine"))
    assert unlisted == typed
    assert lab.run(*listed, "--json", status=1).json["results"][0]["case"] == {"n": 0, "case": "normal"}


def test_only_threads_of_the_variants_own_get_a_warning(lab):
    pool = "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor()\n"
    lab.write("site-packages/jit.py", f"{pool}def warm(): pool.submit(int).result()")
    lab.kernel(
        own=f"{pool}def run(x): return pool.submit(lambda: 2 * x).result()",
        library="import sys\nsys.path.append('site-packages')\nfrom jit import warm\nrun = lambda x: warm() or 2 * x",
    )
    outcome = lab.run("verify", "double", "own", "library", "--n", 8, "--device", "cpu", "--json")
    assert [len(outcome.checks(variant)[0]["warnings"]) for variant in ("own", "library")] == [1, 0]


@pytest.mark.slow
def test_a_derived_size_that_the_reference_cannot_finish_is_no_hang_of_the_variant(lab):
    spec = """
        from dataclasses import dataclass
        import threading, torch

        @dataclass(frozen=True)
        class Case:
            n: int = 16

        def inputs(case):
            return (torch.randn(case.n),)

        def reference(x):
            if len(x) == 64:
                threading.Event().wait()
            return 2 * x
    """
    hangs = "def run(x):\n    while len(x) == 17: pass\n    return x + x"
    lab.kernel(spec=spec, right="def run(x): return x + x", hangs=hangs)
    outcome = lab.run("verify", "double", "right", "hangs", "--device", "cpu", "--timeout", 20, "--json", status=1)
    assert {check["status"] for check in outcome.checks("right")} == {"pass"}
    assert outcome.checks("hangs")[-1]["status"] == "timeout"
    assert any("takes longer" in result["check"]["message"] for result in outcome.json["derived"])


@pytest.mark.slow
def test_a_timeout_says_that_the_kernel_was_being_emulated(lab):
    lab.write("kernels/double/spin.cu", 'extern "C" __global__ void spin(volatile float* y) { while (true) *y = 1; }')
    spins = """
        from pathlib import Path
        from klab import cuda

        def run(x):
            cuda.kernel(Path(__file__).with_name("spin.cu"), "spin")(1, 1, y := x.clone())
            return y
    """
    lab.kernel(spins=spins)
    words = "--n", 8, "--case", "normal", "--device", "cpu", "--timeout", 20, "--json"
    (check,) = lab.run("verify", "double", "spins", *words, status=1).checks("spins")
    assert check["status"] == "timeout"
    assert "it was being emulated" in check["message"]
