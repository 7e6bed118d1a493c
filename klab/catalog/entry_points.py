"""The three ways in which a file offers its kernel: `run`, GPU MODE's `custom_kernel` and KernelBench's `ModelNew`."""

import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from klab.errors import UsageError

RUN, CUSTOM_KERNEL, MODEL_NEW = "run", "custom_kernel", "ModelNew"


def entry_of(module: ModuleType, run_first: bool) -> str:
    """In a file written for another harness, `run` may be the name of a mere helper."""
    order = (RUN, CUSTOM_KERNEL, MODEL_NEW) if run_first else (CUSTOM_KERNEL, MODEL_NEW, RUN)
    for name in order:
        if callable(getattr(module, name, None)):
            return name
    raise UsageError(
        f"{module.__file__}:1: a variant needs a function named run or custom_kernel, or a class named ModelNew."
    )


def as_run(module: ModuleType, entry: str, spec: ModuleType) -> Callable[..., Any]:
    """A function of the spec's inputs."""
    offered = getattr(module, entry)
    if entry == CUSTOM_KERNEL:
        as_data = getattr(spec, "as_data", lambda inputs: inputs[0] if len(inputs) == 1 else inputs)
        return lambda *inputs: offered(as_data(inputs))
    if entry == MODEL_NEW:
        return lambda *inputs: _model(offered, next((i.device for i in inputs if hasattr(i, "device")), None))(*inputs)
    return offered


@cache
def _model(kind: Any, device: Any) -> Any:
    """A spec has no constructor arguments to give: weights are among its inputs."""
    model = kind()
    return model.to(device).requires_grad_(False) if hasattr(model, "to") else model


class _Task(ModuleType):
    """Submissions import type names from their problem's task.py, and use them only in annotations."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return dict if name == "TestSpec" else TypeVar(name)


def provide_task_module(variant: Path, folders: list[Path]) -> None:
    if "task" in sys.modules or any((folder / "task.py").is_file() for folder in folders):
        return
    if _may_import_task(variant):
        sys.modules["task"] = _Task("task")


@cache
def _may_import_task(variant: Path) -> bool:
    """A submission may do so from a file beside it."""
    return bool(re.search(rb"\bcustom_kernel\b|^\W*(from|import)\b.*\btask\b", variant.read_bytes(), re.MULTILINE))
