import pytest

TASK_YML = """
    # Scales a vector, in the café's way.
    files:
      - {"name": "submission.py", "source": "@SUBMISSION@"}
      - {"name": "task.py", "source": "task.py"}
      - {"name": "reference.py", "source": "reference.py"}
      - {"name": "utils.py", "source": "../shared_utils.py"}
      - {"name": "eval.py", "source": "../evaluator.py"}
    lang: "py"
    description: |
      Triples a vector, déjà vu.
    config:
      main: "eval.py"
    tests:
      - {"size": 7, "seed": 11}
      - {"size": 32, "seed": 12, "case": "negative"}
    benchmarks:
      - {"size": 100, "seed": 13}
      - {"size": 400, "seed": 14}
"""

REFERENCE = """
    import torch
    from task import input_t
    from utils import complaint

    def generate_input(size, seed, case="normal"):
        generator = torch.Generator(device="cuda")
        generator.manual_seed(seed)
        x = torch.randn(size, device="cuda", generator=generator)
        return (-x.abs() if case == "negative" else x), torch.empty(size).cuda()

    def ref_kernel(data: input_t):
        x, out = data
        out[:] = 3 * x
        return out

    def check_implementation(data, output):
        return complaint(output, ref_kernel(data))
"""

AS_PAIR = """
    def complaint(got, expected):
        wrong = int((~((got - expected).abs() <= 1e-5)).sum())
        return not wrong, f"{wrong} values differ"
"""

AS_TEXT = """
    def complaint(got, expected):
        return "" if ((got - expected).abs() <= 1e-5).all() else "some values differ"
"""

# Its times are the sizes in microseconds, so that a test can tell where a figure came from.
EVALUATOR = """
    import os, sys

    assert sys.argv[1] == "leaderboard" and "custom_kernel" in open("submission.py").read()
    cases = [dict(part.split(": ") for part in line.split("; ")) for line in open(sys.argv[2]).read().splitlines()]
    with os.fdopen(int(os.environ["POPCORN_FD"]), "w") as results:
        for index, case in enumerate(cases):
            if case["size"] == os.environ.get("REFUSE"):
                print(f"benchmark.{index}.error: not today,\\nsaid: the judge", file=results)
                break
            print(f"benchmark.{index}.mean: {case['size']}000.0", file=results)
"""

TASK = """
    import torch
    from torch import nn

    class Model(nn.Module):
        '''Scales, clips at zero and normalises.'''

        def __init__(self, width):
            super().__init__()
            self.scale = nn.Parameter(torch.rand(width))

        def forward(self, x):
            y = torch.relu(x) * self.scale
            return y / (1e4 * x.shape[1])

    rows, half = 4096, 65536
    width = 2 * half
    shape = (rows, width)

    def get_inputs():
        return [torch.rand(*shape)]

    def get_init_inputs():
        return [width]
"""


@pytest.fixture(scope="session")
def write_problem():
    def write(lab, folder="set/triple", more="", as_text=False):
        lab.write(f"{folder}/task.yml", f"{TASK_YML}    {more}\n")
        lab.write(f"{folder}/task.py", "input_t = output_t = tuple")
        lab.write(f"{folder}/reference.py", REFERENCE)
        lab.write(f"{folder}/utils.py", "raise RuntimeError('task.yml does not list this file')")
        lab.write(f"{folder}/../shared_utils.py", AS_TEXT if as_text else AS_PAIR)
        lab.write(f"{folder}/../evaluator.py", EVALUATOR)
        lab.write(
            f"{folder}/submission.py",
            """
            import torch
            from task import input_t, output_t

            def custom_kernel(data: input_t) -> output_t:
                return torch.mul(data[0], 3, out=data[1])
            """,
        )
        return lab.root / folder

    return write


@pytest.fixture(scope="session")
def write_task():
    return lambda lab, name="level1/7_Clip.py": lab.write(name, TASK)
