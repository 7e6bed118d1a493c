"""The thing under test: one variant of one kernel, on one device."""

import copy
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from klab.base.errors import KlabError, UsageError, is_out_of_memory, locate
from klab.base.names import AUTO
from klab.catalog import contract
from klab.catalog.flags import rebuild
from klab.catalog.kernels import KernelSource
from klab.catalog.variants import VariantRef
from klab.protocol import Gradients
from klab.records import CaseValues
from klab.runtime import loading, routing
from klab.worker import extensions, pretence, problems, state
from klab.worker.gradients import Incoming, Passes, Pending, forward_inputs, requiring_gradients
from klab.worker.redirect import redirect_backward_passes, redirected
from klab.worker.tensors import copied, held_by, in_order_of, map_tensors, names_in, require_dense, tensors_in

Inputs = tuple[Any, ...]

_SLOW_REFERENCE_S = 0.03


class Subject:
    def __init__(
        self, kernel: KernelSource, ref: VariantRef, device: torch.device, gradients: Gradients = Gradients.NEVER
    ) -> None:
        extensions.isolate(ref, device)
        for folder in ref.source.folders:  # in a clone of klab, users' kernels lie among the built-in ones
            loading.allow_imports_from(folder)
        self.harness = problems.load_harness(kernel, device)
        self.spec = self.harness.spec
        if ref.file and ref.file.suffix == ".json" and not self.harness.takes_solution_files:
            raise UsageError(f"{ref.label} goes with a SOL-ExecBench or flashinfer-bench definition.")
        if device.type != "cuda" and (file := ref.file or ref.source.file(f"{ref.name}.py")):
            pretence.prepare_for(file.read_bytes())
        self.needs_default_stream = False  # a submission may, and then no CUDA graph can hold its launches
        self.ref, self._gradients = ref, gradients
        self._reference_s: list[float] = []  # the CPU time of its last two calls
        self._incoming: dict[str, list[Tensor | None]] = {}
        self._answer_forms: dict[str, Any] = {}  # for each case with gradients, how the reference nests its outputs
        self.device = device
        # As they are before the variant is imported. Inputs, references and checks always run under these settings.
        self.settings, self.functions = state.snapshot(), state.functions()

    def case(self, values: CaseValues) -> Any:
        return rebuild(self.spec.Case, values)

    def variant(self, case: Any) -> loading.Variant:
        with self.device:
            ref = routing.route(self.ref.source, self.spec, case) if self.ref.name == AUTO else self.ref
        return self.harness.variant(replace(ref, graph=True) if self.ref.graph else ref, case)

    def unsupported(self, case: Any) -> str | None:
        variant = self.variant(case)
        with self.device:
            return variant.unsupported(case)

    def bind(self, case: Any) -> Callable[..., Any]:
        """The function that gives the variant's answer to the case's inputs."""
        run = self._forward(case)
        return run if self._gradients == Gradients.NEVER else self._passes(self._in_order(run, case))

    def staged(self, case: Any) -> tuple[Callable[..., Any], Callable[[Inputs], Inputs]]:
        """What is timed or profiled, and what makes its arguments from the inputs beforehand."""
        if not self.times_backward:
            return self._forward(case), self.spare
        passes = self._passes(self._in_order(self._forward(case), case))
        return Pending.backward, lambda inputs: (passes.forward(self.spare(inputs)),)

    @property
    def times_backward(self) -> bool:
        return self._gradients == Gradients.ALWAYS

    def _in_order(self, run: Callable[..., Any], case: Any) -> Callable[..., Any]:
        """Incoming gradients go to the outputs by position."""

        def ordered(*inputs: Any) -> Any:
            form = self._answer_forms.get(repr(case))
            return run(*inputs) if form is None else in_order_of(form, run(*inputs))

        return ordered

    def _passes(self, run: Callable[..., Any]) -> Passes:
        return Passes(run, self.spec.reference, self.overwrites, self.spec.optional_outputs)

    def _forward(self, case: Any) -> Callable[..., Any]:
        variant = self.variant(case)
        run = variant.with_knobs
        if self.device.type == "cuda" or variant.module is None or not self.harness.needs_redirecting(variant):
            return run
        if self.device.type == "cpu":
            redirect_backward_passes()
        return redirected(self.device)(run)

    def inputs(self, case: Any, seed: int, within: AbstractContextManager[Any] | None = None) -> Inputs:
        """Fresh inputs. The spec makes them with the default device and generator, which are set here."""
        _seed(seed)
        try:
            with self.harness.placing_inputs(), state.applied(self.settings), within or nullcontext():
                made = self.spec.inputs(case)
        except (torch.OutOfMemoryError, KlabError):
            raise
        except Exception as error:
            raise UsageError(f"The spec could not make its inputs: {locate(error)}") from error
        inputs = tuple(made) if isinstance(made, tuple | list) else (made,)
        require_dense(inputs, f"{self.spec.origin}: inputs")
        return inputs if self._gradients == Gradients.NEVER else self._with_incoming(case, inputs)

    def _with_incoming(self, case: Any, inputs: Inputs) -> Inputs:
        """With a random gradient for each output of the reference that has one."""
        if self.times_backward:
            inputs = requiring_gradients(inputs, self.overwrites)
        if (key := repr(case)) not in self._incoming:
            self._incoming[key] = self._find_incoming(key, inputs)
        if not (forms := self._incoming[key]):
            return inputs
        return *inputs, Incoming(form if form is None else _drawn_like(form, self.device) for form in forms)

    def _find_incoming(self, key: str, inputs: Inputs) -> list[Tensor | None]:
        def reference(*arguments: Any) -> Any:
            if any(names_in(answer := self.spec.reference(*arguments))):
                self._answer_forms[key] = map_tensors(lambda _: None, answer)
            return answer

        forms, reason = [], "no output of the reference depends on a floating input through autograd"
        if self.times_backward or any(tensor.requires_grad for tensor in tensors_in(inputs)):
            try:
                with state.applied(self.settings):
                    forms = self._passes(reference).incoming_like(self.spare(inputs))
            except RuntimeError as error:  # such as a reference that has used up its graph for gradients of its own
                if is_out_of_memory(error):
                    raise
                reason = locate(error)
        if not forms and self.times_backward:
            raise UsageError(f"--backward needs a reference that torch can differentiate: {reason}.")
        return forms

    @property
    def overwrites(self) -> tuple[int, ...]:
        """The positions of the inputs that the spec lets a variant write to, and return."""
        return tuple(self.spec.overwrites)

    def spare(self, inputs: Inputs) -> Inputs:
        """`inputs` in new lists and dicts, with a copy in place of each that may be overwritten."""
        return tuple(
            _spare_copy(item) if at in self.overwrites else map_tensors(lambda tensor: tensor, item)
            for at, item in enumerate(inputs)
        )

    def reference(self, inputs: Inputs) -> Any:
        started = time.process_time()
        try:
            answer = self.answer_of(self.spec.reference, *self.spare(inputs))
        except Exception as error:
            if not isinstance(error, KlabError | torch.OutOfMemoryError):
                error.add_note("It was the reference that raised this, not the variant.")
            raise
        self._reference_s = [*self._reference_s[-1:], time.process_time() - started]
        return answer

    def has_slow_reference(self, inputs: Inputs) -> bool:
        if len(self._reference_s) == 1 and self._reference_s[0] > _SLOW_REFERENCE_S:
            self.reference(inputs)  # its first call has loaded libraries too
        return min(self._reference_s, default=0) > _SLOW_REFERENCE_S

    def answer_of(self, reference: Callable[..., Any], *inputs: Any) -> Any:
        """That of the reference, or of a copy of it. It may overwrite these very inputs."""
        answer = Passes(reference, reference, self.overwrites, self.spec.optional_outputs)(*inputs)
        if self.device.type == "cuda" and any(tensor.is_cpu for tensor in tensors_in(answer)):  # as from numpy
            return map_tensors(lambda tensor: tensor.to(self.device), answer)
        return answer

    def leaves_gradients_out(self, inputs: Inputs) -> bool:
        has_gradients = forward_inputs(inputs) is not inputs
        return has_gradients and self._passes(self.spec.reference).leaves_gradients_out(self.spare(inputs))

    def batch_flag(self, case: Any) -> str | None:
        name = self.spec.batch
        return name if name and isinstance(getattr(case, name, None), int) else None

    def batch_dims(self, case: Any, inputs: Inputs) -> list[int | None]:
        """For each input tensor, the dimension that counts independent problems."""
        tensors, flag = tensors_in(inputs), self.batch_flag(case)
        if declared := self.spec.batch_dims:
            return [*declared, *[None] * len(tensors)][: len(tensors)]
        leading = [bool(flag) and tensor.shape[:1] == (getattr(case, flag or ""),) for tensor in tensors]
        # Integers may be offsets into other inputs, which do not survive a shuffle.
        plain = all(tensor.is_floating_point() or tensor.is_complex() for tensor in tensors)
        return [0 if batched and plain else None for batched in leading]

    def cost(self, case: Any) -> dict[str, Any] | None:
        """Unknown for a backward pass."""
        if not self.spec.cost or self.times_backward:
            return None
        return contract.checked_cost(self.spec.cost(case), self.spec.origin)

    def release(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.empty_cache()


def _seed(seed: int) -> None:
    """`torch.manual_seed` also formats the whole stack for each kind of device that is not in use."""
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(seed)


def _drawn_like(form: Tensor, device: torch.device) -> Tensor:
    return torch.randn(form.shape, dtype=form.dtype, device=device)


def _spare_copy(item: Any) -> Any:
    is_opaque = isinstance(item, torch.nn.Module) or len(held_by(item)) > len(tensors_in(item))
    return copy.deepcopy(item) if is_opaque else copied(item)
