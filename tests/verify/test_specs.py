"""What verify makes of a spec: its own test, its declarations, its thresholds and its size."""

import textwrap

import pytest
from support import DOUBLE_SPEC

CPU = ("--device", "cpu", "--json")
GOOD = "def run(x):\n    return x + x\n"


def spec_with(text):
    return textwrap.dedent(DOUBLE_SPEC) + textwrap.dedent(text)


SOFTMAX = """
    def reference(x):
        return x.softmax(0)

    def check(case, inputs, output):
        yield "close", (output - reference(*inputs)).abs(), 1e-2
"""
TOO_TIGHT = """
    def reference(x):
        return x.cumsum(0) / 3

    def check(case, inputs, output):
        yield "close", (output - reference(inputs[0].double())).abs(), 0.0
"""


@pytest.mark.parametrize(
    ("text", "words"), [(SOFTMAX, "its check accepts zeros"), (TOO_TIGHT, "its own reference fails its check")]
)
def test_a_spec_that_cannot_tell_right_from_wrong_fails(lab, text, words):
    lab.kernel(spec=spec_with(text))
    (check,) = lab.run("verify", "double", "torch", "--n", "8,10000", *CPU, status=1).checks("the spec")
    assert words in check["message"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def reference(x):\n    return 2 * x, 7", "reference returns 7. Only tensors are compared"),
        ("def check(case, inputs, output):\n    return True", "check must yield (name, error, bound), not True"),
        ("def cost(case):\n    return {'byte': 8}", "cost must return a dict"),
        ("def cpu_sized(case):\n    pass", "cpu_sized must return a Case"),
        ("SUITE = [64, 128]", "SUITE must be a list of cases"),
    ],
)
def test_a_mistake_in_the_spec_is_not_charged_to_the_variant(lab, text, words):
    lab.kernel(spec=spec_with(text), good=GOOD)
    assert f"spec.py: {words}" in lab.run("verify", "double", "good", "--n", 8, *CPU, status=2).stderr


def test_right_kernels_pass_with_nested_strided_and_overwritten_inputs(lab):
    spec = """
        OVERWRITES = (1,)

        def inputs(case):
            rows = torch.randn(32, 2 * case.n)[:, 1::2]
            rows[3] = 1000 + 1e-3 * rows[3]  # its terms cancel
            return {"rows": rows, "scale": (torch.rand(1).expand(case.n), 3)}, torch.zeros(32, case.n)

        def reference(data, out):
            rows, (scale, factor) = data["rows"], data["scale"]
            return out.copy_((rows - rows[:, :1]) * scale * factor)
    """
    mine = """
        import itertools
        calls = itertools.count()
        def run(data, out, *, jitter=0.0):
            rows, (scale, factor) = data["rows"], data["scale"]
            assert (rows.stride(1), scale.stride(0)) == (2, 0) and not out.any()
            return out.copy_(factor * scale * (rows - rows[:, :1]) * (1 + jitter * next(calls) % 2e-7))
    """
    lab.kernel(spec=spec_with(spec), mine=mine)
    outcome = lab.run("verify", "double", "mine", "mine:jitter=7e-8", "--n", 40, *CPU)
    assert [(check["status"], check["warnings"]) for check in outcome.checks("mine")] == [("pass", [])] * 2
    assert "differ from call to call" in outcome.checks("mine:jitter=7e-08")[0]["warnings"][0]


def test_without_flags_both_sides_of_each_threshold_run_and_state_between_shapes_shows(lab):
    lab.kernel(
        auto="def route(case):\n    return 'small' if case.n <= 37 else 'small:upto=70' if case.n <= 41 else 'large'\n",
        small="def run(x, *, upto=36):\n    return 2 * x * (len(x) <= upto)\n",
        large="def unsupported(case):\n    return case.n > 150 and 'too long'\n" + GOOD,
        grows="""
            import torch
            scratch = torch.zeros(0)
            def run(x):
                global scratch
                if len(x) > len(scratch):
                    scratch = torch.zeros_like(x)
                scratch[: len(x)] = x
                return 2 * scratch[-len(x) :]
        """,
    )
    outcome = lab.run("verify", "double", "auto", "grows", *CPU, status=1)
    auto = {(r["case"]["n"], r["case"]["case"]): r["check"] for r in outcome.json["results"] if r["variant"] == "auto"}
    assert set(auto) == {(n, family) for n in (37, 38, 41, 42, 64, 100, 150) for family in ("normal", "positive")}
    assert {n for (n, _), check in auto.items() if check["status"] != "pass"} == {37}
    assert auto[37, "normal"]["route"] == "small"
    assert [check["probe"] for check in outcome.checks("grows")][:3] == [None, None, "interleaved"]


@pytest.mark.parametrize("without_cost", ["", "del cost"])
def test_a_case_beyond_memory_is_skipped_in_a_suite(lab, without_cost):
    spec = f"""
        SUITE = [Case(8), Case(10**6)]

        def inputs(case):
            return (torch.randn(case.n, case.n),)

        def cost(case):
            return {{"bytes": 2 * torch.float32.itemsize * case.n**2}}
        {without_cost}
    """
    lab.kernel(spec=spec_with(spec), good=GOOD)
    if without_cost:
        refusal = lab.run("bench", "double", "good", "--n", 10**6, "--device", "cpu", status=2).stderr
        assert "too large for this machine's memory: checking it takes about 28,000.0 GB" in refusal
    else:
        page = lab.run("verify", "double", "good", "--case", "normal", "--device", "cpu").stdout
        assert page.splitlines()[-1] == "good passes 24 of 24 cases (1 not run; 1 of them too large for this machine)."


def test_a_derived_case_that_the_reference_answers_with_none_is_no_case(lab):
    lab.kernel(spec=spec_with("def reference(x):\n    return 2 * x if len(x) else None\n"), good=GOOD)
    record = lab.run("verify", "double", "good", *CPU).json
    (empty,) = [result["check"] for result in record["derived"] if result["derived"] == "empty"]
    assert (empty["status"], empty["message"]) == ("skipped", "the reference returns no tensor")


@pytest.mark.gpu
def test_a_reference_may_answer_on_the_cpu(lab):
    spec = spec_with("def reference(x):\n    return torch.from_numpy(2 * x.cpu().numpy())\n")
    lab.kernel(spec=spec, good=GOOD, bad="def run(x):\n    return 2.1 * x\n")
    outcome = lab.run("verify", "double", "good", "bad", "--json", status=1)
    assert {check["status"] for check in outcome.checks("good")} == {"pass"}
    assert {check["status"] for check in outcome.checks("bad")} == {"wrong"}
