"""The thing under test: one variant of one kernel, on one device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from klab.catalog import loading
from klab.catalog.flags import rebuild
from klab.catalog.kernels import KernelSource
from klab.catalog.variants import AUTO, VariantRef
from klab.errors import UsageError, locate
from klab.records import CaseValues

Inputs = tuple[Any, ...]


class Subject:
    def __init__(self, kernel: KernelSource, ref: VariantRef, device: torch.device) -> None:
        self.spec = loading.load_spec(kernel)
        self.ref = ref
        self.device = device

    def case(self, values: CaseValues) -> Any:
        return rebuild(self.spec.Case, values)

    def variant(self, case: Any) -> loading.Variant:
        with self.device:
            ref = loading.route(self.ref.source, self.spec, case) if self.ref.name == AUTO else self.ref
        return loading.load_variant(ref, self.spec)

    def unsupported(self, case: Any) -> str | None:
        variant = self.variant(case)
        with self.device:
            return variant.unsupported(case)

    def bind(self, case: Any) -> Callable[..., Any]:
        """The function that a user of this variant would call on the case's inputs."""
        variant = self.variant(case)
        return partial(variant.run, **variant.ref.knobs) if variant.ref.knobs else variant.run

    def inputs(self, case: Any, seed: int) -> Inputs:
        """Fresh inputs. The spec makes them with the default device and generator, which are set here."""
        torch.manual_seed(seed)
        try:
            with self.device:
                made = self.spec.inputs(case)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise UsageError(f"The spec could not make its inputs: {locate(error)}") from error
        return tuple(made) if isinstance(made, tuple | list) else (made,)

    def cost(self, case: Any) -> dict[str, Any] | None:
        return self.spec.cost(case) if hasattr(self.spec, "cost") else None

    def release(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
