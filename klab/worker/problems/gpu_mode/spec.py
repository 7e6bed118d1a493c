"""The spec of a GPU MODE problem: its own generator, reference and checker."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import math
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from klab.base.errors import MissingError, UsageError, is_out_of_memory, locate
from klab.problems.gpu_mode.problem import GpuModeProblem
from klab.protocol import OWN_EVALUATOR
from klab.records import Gate
from klab.worker.problems.base import ProblemSpec
from klab.worker.redirect import redirected
from klab.worker.tensors import fingerprint, span, storage_bytes, tensors_in
from klab.worker.verify import poison

_GLOBAL_SEED = 42  # the evaluators'; some generators draw from the global generators too
_LONGEST_MESSAGE = 600


class _MappedFiles(importlib.abc.MetaPathFinder):
    """Imports the problem's files by the names that task.yml gives them, from where they lie."""

    def __init__(self, files: dict[str, Path]) -> None:
        self._files = files

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if (file := self._files.get(f"{name}.py")) is None:
            return None
        loader = importlib.machinery.SourceFileLoader(name, str(file))
        return importlib.util.spec_from_file_location(name, file, loader=loader)


class GpuModeSpec(ProblemSpec):
    has_fixed_inputs = True
    most_cpu_elements = 1 << 22
    how_to_shrink = "give smaller sizes as flags"

    def __init__(self, problem: GpuModeProblem, device: torch.device) -> None:
        super().__init__(problem, device)
        self._problem, task = problem, problem.task
        if task.multi_gpu:
            raise MissingError(f"This problem needs {task.gpus} GPUs at once, and klab checks on one. {OWN_EVALUATOR}.")
        sys.meta_path.insert(0, _MappedFiles(task.files))
        with self.own_code():
            self._module = importlib.import_module("reference")
        wanted = ("generate_input", "ref_kernel", "check_implementation")
        if missing := [name for name in wanted if not hasattr(self._module, name)]:
            lack = f"{self._module.__file__}:1: it has no {', '.join(missing)}"
            if missing == list(wanted) and task.evaluator in task.files:
                raise MissingError(f"{lack}, so only its evaluator can judge it, on a GPU. {OWN_EVALUATOR}.")
            raise UsageError(f"{lack}.")
        self._container: type | None = None
        self._uninitialised: list[int] | None = None

    def inputs(self, case: Any) -> tuple[Any, ...]:
        seed = torch.initial_seed()
        with self.own_code():
            if self._uninitialised is None and self.device.type != "meta":
                self._find_buffers(case, seed)
            made = self._generate(case, seed)
        tensors = tensors_in(made)
        for position in self._uninitialised or ():
            _bytes_of(tensors[position]).fill_(poison.NAN)
        return made

    def as_data(self, inputs: tuple[Any, ...]) -> Any:
        return self._container(inputs) if self._container else inputs[0]

    def reference(self, *inputs: Any) -> Any:
        with redirected(self.device):
            return self._module.ref_kernel(self.as_data(inputs))

    def outputs(self, *inputs: Any) -> None:
        """Shapes and dtypes are the checker's business: some references answer in float64."""

    def refusals(self, spare_inputs: tuple[Any, ...], output: Any) -> list[Gate]:
        """The checker says yes or no, and not by how much."""
        try:
            with redirected(self.device):
                answer = self._module.check_implementation(self.as_data(spare_inputs), output)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            with self.own_code():
                self.reference(*spare_inputs)
            answer = False, f"it raised on this output: {locate(error)}"
        if isinstance(answer, str):
            answer = not answer, answer
        if not (isinstance(answer, tuple | list) and len(answer) == 2):
            raise UsageError(
                f"{self._module.__file__}: check_implementation returned {answer!r:.40}; "
                "it must return (passed, message), or a message that is empty for a pass."
            )
        message = " ".join(str(answer[1]).split())[:_LONGEST_MESSAGE] or "it gave no reason"
        refusal = Gate("published", math.inf, math.inf, 0, [], message=f"the problem's checker refuses it: {message}")
        return [] if answer[0] else [refusal]

    def rehearse(self, case: Any) -> None:
        self._module.generate_input(**self._problem.arguments(case, 0))

    def _generate(self, case: Any, seed: int) -> tuple[Any, ...]:
        for set_seed in (torch.manual_seed, random.seed, np.random.seed):
            set_seed((_GLOBAL_SEED + seed) % 2**32)
        data = self._module.generate_input(**self._problem.arguments(case, seed))
        self._container = type(data) if type(data) in (tuple, list) else None
        return tuple(data) if self._container else (data,)

    def _find_buffers(self, case: Any, seed: int) -> None:
        """An input is a place for the output if the generator leaves it unwritten or the reference writes to it."""
        try:
            with poison.poisoned(self.device, poison.FINITE):
                made = self._generate(case, seed)
            blank = [t for t in tensors_in(made) if t.numel() and bool((_bytes_of(t) == poison.FINITE).all())]
            before = list(map(fingerprint, made))
            self.reference(*made)
        except (RuntimeError, ValueError, AssertionError) as error:
            if self.device.type == "cpu" and case in (*self._problem.tests, *self._problem.benchmarks):
                raise MissingError(
                    f"This problem needs a GPU: on the CPU its own code fails. {locate(error).splitlines()[0]}"
                ) from None
            raise
        blanks = set(map(id, blank))
        self._uninitialised = [at for at, tensor in enumerate(tensors_in(made)) if id(tensor) in blanks]
        self.spec.overwrites = tuple(
            at
            for at, item in enumerate(made)
            if fingerprint(item) != before[at]
            or blanks & set(map(id, tensors_in(item)))
            or isinstance(item, torch.nn.Module)
        )


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    first = tensor.storage_offset() * tensor.element_size()
    return storage_bytes(tensor)[first : first + span(tensor) * tensor.element_size()]
