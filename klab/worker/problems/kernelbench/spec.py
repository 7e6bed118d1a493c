"""The spec of a KernelBench task. Its first input is the case's sizes, which select the model to call."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache, lru_cache, partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from klab.base.errors import BeyondReference, UsageError, describe, is_out_of_memory
from klab.catalog import entry_points
from klab.catalog.entry_points import CUSTOM_KERNEL, MODEL, MODEL_NEW, RUN
from klab.catalog.variants import VariantRef
from klab.problems.kernelbench.task import OWN, SIGNED, Task
from klab.records.leaderboard import COMPILED
from klab.runtime import loading
from klab.worker import state
from klab.worker.problems.base import ProblemSpec
from klab.worker.problems.kernelbench import parameters, repeatable, task_modules
from klab.worker.problems.kernelbench import rules as rules
from klab.worker.redirect import redirected
from klab.worker.tensors import copied, fingerprint, map_tensors, tensors_in

_DRAWN = "drawn"  # in place of a family, it selects the model with drawn parameters


class KernelBenchSpec(ProblemSpec):
    BATCH = None  # normalisations and losses mix the entries of a batch
    is_network = True
    most_cpu_elements = 1 << 24

    def __init__(self, task: Task, device: torch.device) -> None:
        super().__init__(task, device)
        self._task = task
        whole = {name: value for name, value in task.sizes.items() if type(value) is int}
        largest = sorted(whole, key=lambda name: -whole[name])[:4]
        self.how_to_shrink = "make it smaller with --set NAME=VALUE" + (
            f" (it has {', '.join(f'{name}={whole[name]}' for name in largest)})" * bool(largest)
        )
        self._module, self._variant = cache(self._import_task), cache(self._load_variant)
        self._built = lru_cache(maxsize=3)(self._build)  # the reference, the variant, and one with other parameters
        self._studied: set[Any] = set()
        self._unrepeatable: dict[Any, bool] = {}
        self._recast: dict[Any, str] = {}  # for a model and its sizes, what to add to its errors
        self._constants: dict[Any, set[parameters.Constant]] = {}

    def inputs(self, case: Any) -> tuple[Any, ...]:
        sizes, seed = _sizes(case), torch.initial_seed()
        with self.own_code():
            self.prepare(sizes)
            torch.manual_seed(seed)
            dtype = getattr(torch, sizes.dtype)
            made = map_tensors(
                lambda t: t.to(self.device, dtype if t.is_floating_point() else t.dtype), self._draw(sizes)
            )
            if case.case == SIGNED:
                made = map_tensors(_about_zero, made)
            if case not in self._studied and self.device.type != "meta":
                try:
                    self._study_reference(sizes, made)
                except (RuntimeError, ValueError, AssertionError) as error:
                    if case.case != SIGNED or is_out_of_memory(error):
                        raise
                    raise BeyondReference(f"the task's own model refuses these inputs ({describe(error)})") from None
                self._studied.add(case)  # each family, as an in-place ReLU writes only to signed inputs
        return sizes, *made

    def reference(self, sizes: Any, *inputs: Any) -> Any:
        return self._call(None, sizes, *inputs)

    def check(self, case: Any, inputs: tuple[Any, ...], output: Any) -> Iterator[tuple[Any, ...]]:
        def expected() -> Any:
            return self.reference(*(copied(x) if at in self.spec.overwrites else x for at, x in enumerate(inputs)))

        wanted = expected()
        if self.device.type == "cuda" and case.dtype == "float32" and not rules.is_close(output, wanted):
            with state.applied(state.snapshot()):
                torch.backends.cudnn.allow_tf32 = False  # a solution may be more exact than the task's convolutions
                exact = expected()
            wanted = exact if rules.is_close(output, exact) else wanted
        return rules.gates(output, wanted, case.dtype, case.case == OWN)

    def beyond_reference(self, sizes: Any, *inputs: Any) -> str | None:
        finite = all(tensor.isfinite().all() for tensor in tensors_in(self.reference(sizes, *inputs)))
        return None if finite else "the task's own model gives NaN or infinity on these inputs"

    def with_drawn_parameters(self, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
        sizes, *rest = inputs
        return (dataclasses.replace(sizes, case=_DRAWN), *rest) if self._constants.get(sizes) else None

    def variant(self, ref: VariantRef, case: Any) -> loading.Variant:
        if ref.file is None:
            return super().variant(ref, case)
        return self._variant(_Named(ref.label, ref), _sizes(case))

    def needs_redirecting(self, variant: loading.Variant) -> bool:
        return False  # `_call` does that

    def official(self, ref: VariantRef, case: Any) -> str | None:
        if case.case != OWN:
            return None
        sizes = _sizes(case)
        with redirected(self.device):
            reference = self._construct(None, sizes)
            alone = bool(ref.file and task_modules.borrows_in_vain(ref.file, vars(self._module(sizes))))
            try:
                solution = self._construct(_Named(ref.label, ref, alone) if ref.file else None, sizes)
            except (UsageError, NameError) as error:
                if not alone:
                    raise
                return f"it loads such a solution without the task's names, and then {describe(error)}"
            return rules.trials(reference, solution, partial(self._draw, sizes), self.device, sizes.dtype)

    def rehearse(self, case: Any) -> None:
        module = self._module(_sizes(case))
        inputs = module.get_inputs()
        module.Model(*module.get_init_inputs())(*inputs)

    def prepare(self, case: Any) -> None:
        self._module(_sizes(case))

    def _import_task(self, sizes: Any) -> ModuleType:
        changes = {name: (None, value) for name, value in self._task.changes(sizes).items()}
        with self.own_code():
            return task_modules.load(self._task.path, changes, {})

    def _load_variant(self, named: "_Named", sizes: Any) -> loading.Variant:
        ref, task = named.ref, self._module(sizes)
        assert ref.file
        file, module = ref.file, task
        if ref.name == COMPILED:
            torch.compile(task.Model.forward)  # loads the compiler now; within a call it would look like a launch
        else:
            # KernelBench runs a solution in its task's namespace, and many repeat the task's sizes.
            changes = {name: (self._task.sizes[name], value) for name, value in self._task.changes(sizes).items()}
            with redirected(self.device):
                module = loading.guarded(lambda: task_modules.load(file, changes, {} if named.alone else vars(task)))
            if not _model_of(module, task):
                entry_points.entry_of(module, run_first=False)
        return loading.Variant(ref, partial(self._call, named), module, is_submission=bool(_model_of(module, task)))

    def _call(self, named: "_Named | None", sizes: Any, *inputs: Any, **knobs: Any) -> Any:
        run = self._built(named, sizes)
        try:
            with torch.no_grad():
                if self.device.type == "cuda":
                    return run(*inputs, **knobs)
                with redirected(self.device):
                    return run(*inputs, **knobs)
        except Exception as error:
            if note := self._recast.get((named, _sizes(sizes))):
                error.add_note(note)
            raise

    def _build(self, named: "_Named | None", sizes: Any) -> Callable[..., Any]:
        is_drawn, sizes = sizes.case == _DRAWN, _sizes(sizes)
        construct = partial(self._construct, named, sizes)
        with redirected(self.device):
            model = parameters.drawn(construct, self._constants[sizes]) if is_drawn else construct()
        return repeatable.made_repeatable(model) if self._unrepeatable.get(sizes) else model

    def _construct(self, named: "_Named | None", sizes: Any) -> Callable[..., Any]:
        """As KernelBench does: on the CPU and from one seed, so equal weights come from equal random draws."""
        task = self._module(sizes)
        kind, compiled, function = task.Model, named is not None and named.ref.name == COMPILED, None
        if named and not compiled:
            module = self._variant(named, sizes).module
            assert module
            if own := _model_of(module, task):
                kind = own
            elif hasattr(module, "forward") and "fn" in inspect.signature(kind.forward).parameters:
                function = module.forward  # as in Sakana's functional form of a task
            else:
                return entry_points.as_run(module, entry_points.entry_of(module, bool(named.ref.knobs)), self.spec)
        with self.device if self.device.type == "meta" else nullcontext():
            torch.manual_seed(rules.SEED)
            arguments = map_tensors(lambda tensor: tensor.to(self.device), task.get_init_inputs())
            torch.manual_seed(rules.SEED)
            model = kind(*arguments)
            if chosen := parameters.chosen_types(model) - {sizes.dtype}:
                self._recast[named, sizes] = (
                    f"As KernelBench does, klab cast the model's {min(chosen)} parameters and buffers to {sizes.dtype}."
                )
            model = model.to(self.device, getattr(torch, sizes.dtype))
        if function:
            model.forward = partial(model.forward, fn=function)
        return torch.compile(model) if compiled else model

    def _draw(self, sizes: Any) -> list[Any]:
        """On the device, since drawing gigabytes on the CPU takes seconds each time."""
        get_inputs = self._module(sizes).get_inputs
        with self.device:
            return list(get_inputs())

    def _study_reference(self, sizes: Any, inputs: list[Any]) -> None:
        model, spare = self._construct(None, sizes), copied(inputs)
        self._constants[sizes] = parameters.constants(model)
        with torch.no_grad():
            self._unrepeatable[sizes] = repeatable.is_unrepeatable(model, spare, self.device)
        written = [fingerprint(now) != fingerprint(before) for now, before in zip(spare, inputs, strict=True)]
        self.spec.overwrites = tuple(
            at for at, changed in enumerate(written, start=1) if changed or at in self.spec.overwrites
        )


@dataclasses.dataclass(frozen=True)
class _Named:
    """A variant as a key of a cache."""

    label: str
    ref: VariantRef = dataclasses.field(compare=False)
    alone: bool = False  # it is loaded without the task's names


def _model_of(solution: ModuleType, task: ModuleType) -> Any:
    """Beside another entry point, a `Model` is a mere copy of the task's."""
    names = vars(solution)
    is_edited_task = names.get(MODEL) is not task.Model and not any(map(callable, map(names.get, (RUN, CUSTOM_KERNEL))))
    return names.get(MODEL_NEW) or (names.get(MODEL) if is_edited_task else None)


def _sizes(case: Any) -> Any:
    return dataclasses.replace(case, case=OWN)


def _about_zero(tensor: Tensor) -> Tensor:
    """Tasks draw from [0, 1), on which ReLU, abs and many a clamp do nothing."""
    if not tensor.is_floating_point() or tensor.numel() < 2 or (not tensor.is_meta and tensor.min() < 0):
        return tensor
    return (tensor - tensor.mean()).mul_(4).masked_fill_(tensor == 0, 0)  # zeros are structure, as in a triangle
