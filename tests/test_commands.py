"""verify, bench and ab from end to end, on small kernels of a user's."""

import json

import pytest

GOOD = "def run(x):\n    return x + x\n"


def test_a_failing_kernel_gets_its_cause_and_the_other_cases_still_run(lab, device):
    def failing(statement):
        return (
            f"import ctypes, os, sys, time\ndef run(x):\n    if len(x) == 64:\n        {statement}\n    return x + x\n"
        )

    lab.kernel(
        raises=failing("raise ValueError('no such tile')"),
        crashes=failing("ctypes.string_at(0)"),
        exits=failing("os._exit(7)"),
        wrong=failing("return 3 * x"),
    )
    outcome = lab.run(
        "verify", "double", "--all", "--case", "normal", "--n", "64,100", "--device", device, "--json", status=1
    )
    for variant, status, cause in [
        ("raises", "error", "kernels/double/raises.py:4: ValueError: no such tile"),
        ("crashes", "crash", "kernels/double/crashes.py:4: the process died of SIGSEGV"),
        ("exits", "crash", "exited with status 7"),
        ("wrong", "wrong", "gate 'close' fails"),
    ]:
        first, second = outcome.checks(variant)
        assert (first["status"], second["status"]) == (status, "pass")
        assert cause in first["message"]


def test_a_hang_is_named_by_its_line(lab):
    lab.kernel(hangs="def run(x):\n    while len(x) == 64: pass\n    return x + x\n")
    outcome = lab.run(
        "verify",
        "double",
        "hangs",
        "--n",
        "64,100",
        "--case",
        "normal",
        "--timeout",
        3,
        "--device",
        "cpu",
        "--json",
        status=1,
    )
    first, second = outcome.checks("hangs")
    assert (first["status"], second["status"]) == ("timeout", "pass")
    assert "hangs.py:2: it hung" in first["message"]


def test_every_way_to_name_a_variant(lab):
    lab.kernel(scaled="def run(x, *, factor=2):\n    return factor * x\n")
    lab.git("init")
    lab.git("add", ".")
    lab.git("commit", "-m", "first")
    lab.kernel(scaled="def run(x, *, factor=3):\n    return factor * x\n")
    lab.write("my files/factors.py", "TWO = 2\n")
    lab.write(
        "my files/mine.py",
        "import os, factors\ndef run(x):\n    return x * int(os.environ.get('FACTOR', factors.TWO))\n",
    )
    expected = {
        "scaled": "wrong",
        "scaled:factor=2": "pass",
        "scaled@HEAD": "pass",
        "scaled@HEAD:factor=4": "wrong",
        "auto@HEAD": "pass",
        "my files/mine.py": "pass",
        "my files/mine.py:FACTOR=5": "wrong",
    }
    outcome = lab.run(
        "verify", "double", *expected, "--n", 8, "--case", "normal", "--device", "cpu", "--json", status=1
    )
    assert {result["variant"]: result["check"]["status"] for result in outcome.json["results"]} == expected
    assert outcome.checks("auto@HEAD")[0]["route"] == "scaled"


def test_bench_and_ab_leave_records_without_machine_paths(lab, device):
    lab.kernel(good=GOOD)
    bench = lab.run(
        "bench", "double", lab.root / "kernels/double/good.py", "--n", 100, "--device", device, "--json"
    ).json
    assert [result["variant"] for result in bench["results"]] == ["kernels/double/good.py", "torch"]
    assert all(min(result["timing"]["call_s"]) > 0 for result in bench["results"])
    ab = lab.run(
        "ab", "double", "good", "torch", "--budget", 0.5, "--note", "add | multiply", "--device", device, "--json"
    ).json
    assert ab["interval"][0] <= ab["ratio"] <= ab["interval"][1]
    assert len(ab["comparisons"]) == 2
    page = lab.root / ab["logged"]
    assert r"add \| multiply" in page.read_text()
    assert json.loads(page.with_suffix(".json").read_text())["ratio"] == ab["ratio"]
    assert not [path for path in (lab.root / "experiments").rglob("*.*") if str(lab.root) in path.read_text()]


def test_ab_of_a_wrong_kernel_is_invalid_and_no_log_records_nothing(lab):
    lab.kernel(good=GOOD, wrong="def run(x):\n    return 3 * x\n")
    outcome = lab.run("ab", "double", "good", "wrong", "--device", "cpu", "--no-log", "--json", status=1)
    assert (outcome.json["verdict"], outcome.json["ratio"]) == ("invalid", None)
    assert not list((lab.root / "experiments").iterdir())


@pytest.mark.parametrize("command", [["verify", "qr"], ["ab", "cholesky", "tiled", "baddbmm"]])
def test_asking_for_a_missing_gpu_exits_with_3(lab, command):
    outcome = lab.run(*command, "--device", "cuda", env={"CUDA_VISIBLE_DEVICES": ""}, status=3)
    assert "needs an NVIDIA GPU" in outcome.stderr


def test_a_declared_miss_ends_at_its_size(lab):
    misses = 'MISSES = [{"up_to": {"n": 64}, "reason": "too short"}]'
    lab.kernel(rough=f"{misses}\ndef run(x):\n    return 2.001 * x\n")
    outcome = lab.run(
        "verify", "double", "rough", "--n", "64,65", "--case", "normal", "--device", "cpu", "--json", status=1
    )
    assert [check["status"] for check in outcome.checks("rough")] == ["known_limit", "wrong"]
