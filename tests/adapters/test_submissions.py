"""Files written for other harnesses, as variants of an ordinary kernel."""

import pytest

ROUNDED = """
    import torch
    from task import input_t, output_t
    from beside import NOISE

    def {name}(data: input_t) -> output_t:
        return torch.linalg.cholesky(data) * (1 + NOISE)
"""


def test_a_submission_is_judged_as_its_leaderboard_would(lab, device):
    lab.write("beside.py", "import os\nNOISE = float(os.environ.get('NOISE', 2e-5))")
    lab.write("submission.py", ROUNDED.format(name="custom_kernel"))
    lab.write("plain.py", ROUNDED.format(name="run"))
    lab.write(
        "unscaled.py",
        """
        import torch

        def custom_kernel(data):
            assert data.abs().max() < 1e10
            return torch.linalg.cholesky(data)
        """,
    )
    lab.write(
        "model.py",
        """
        import torch

        class ModelNew(torch.nn.Module):
            def forward(self, a):
                return torch.linalg.cholesky(a)
        """,
    )
    expected = {
        "submission.py": ["known_limit", "known_limit"],
        "submission.py:NOISE=0.01": ["wrong", "known_limit"],
        "plain.py": ["wrong", "wrong"],
        "unscaled.py": ["pass", "skipped"],
        "model.py": ["pass", "pass"],
    }
    flags = ["--n", 64, "--case", "dense,huge", "--device", device, "--json"]
    outcome = lab.run("verify", "cholesky", *expected, *flags, status=1)
    assert {name: [check["status"] for check in outcome.checks(name)] for name in expected} == expected


def test_without_a_published_gate_the_strict_one_decides(lab):
    spec = """
        from dataclasses import dataclass
        import torch

        @dataclass(frozen=True)
        class Case:
            n: int = 9

        inputs = lambda case: (torch.randn(case.n), torch.randn(case.n))
        reference = torch.sub

        def check(case, inputs, output):
            yield "strict", (output - torch.sub(*inputs)).abs(), 1e-6
    """
    lab.kernel("minus", spec, right="def custom_kernel(data): return data[0] - data[1]", wrong="custom_kernel = sum")
    outcome = lab.run("verify", "minus", "right", "wrong", "--device", "cpu", "--json", status=1)
    assert [result["check"]["status"] for result in outcome.json["results"]] == ["pass", "wrong"]


def test_two_files_with_one_extension_name_build_apart(lab):
    for name in ("a", "b"):
        lab.write(
            f"{name}.py",
            """
            from torch.utils.cpp_extension import _get_build_directory

            def run(x):
                print(_get_build_directory("same_name", False))
                return 2 * x
            """,
        )
    lab.kernel()
    outcome = lab.run(
        "verify",
        "double",
        "a.py",
        "b.py",
        "--n",
        4,
        "--device",
        "cpu",
        "--json",
        env={"TORCH_EXTENSIONS_DIR": str(lab.root / "built")},
    )
    folders = {outcome.checks(name)[0]["output"].splitlines()[0] for name in ("a.py", "b.py")}
    assert len(folders) == 2 and all("built/" in folder for folder in folders)


@pytest.mark.gpu
def test_the_default_stream_only_warns_a_submission(lab):
    body = """
        import torch

        def {name}(data):
            with torch.cuda.stream(torch.cuda.default_stream()):
                return 2 * data
    """
    lab.kernel(submission=body.format(name="custom_kernel"), plain=body.format(name="run"))
    outcome = lab.run("bench", "double", "submission", "plain", "--n", 4096, "--device", "cuda", "--json", status=1)
    submission, plain = outcome.json["results"][:2]
    assert "another stream" in submission["check"]["warnings"][0]
    assert submission["timing"]["device_method"] == "queued"
    assert plain["check"]["probe"] == "current_stream"
