"""What all the functions share: the way from a call to a kernel or to torch.

A plain eager call goes straight to the variant that was chosen for its sizes, through an autograd.Function if it
needs a gradient. A call that something traces or transforms goes through a torch.library operator, which costs tens
of microseconds more.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from klab.ops import _routes
from klab.ops._routes import Choice, Route

# Tests add "cpu", which sends CPU tensors to the kernels' CPU back end.
KERNEL_DEVICES: tuple[str, ...] = ("cuda",)
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
CHOICES_KEPT = 4096

_PLAIN = (Tensor, torch.nn.Parameter)
_TRACEABLE = (*_PLAIN, FakeTensor, FunctionalTensor)


class Operator(ABC):
    """One function of fixed positional arguments: first `tensors` tensors, some perhaps None, and then options."""

    kernel: str
    tensors = 1
    dtypes: tuple[torch.dtype, ...] = FLOATS
    has_vmap_rule = False
    is_differentiable = True  # if not, calls that need a gradient go to torch

    def __init__(self, name: str, schema: str, tags: tuple[torch.Tag, ...] = ()) -> None:
        self.choices: dict[Hashable, Choice] = {}
        self.repeats: dict[Hashable, tuple[Any, ...]] = {}  # filled by _repeats.py
        self.function = _autograd_function(name, self)
        op = torch.library.custom_op(f"klab::{name}", self._as_declared, mutates_args=(), schema=schema, tags=tags)
        op.register_fake(self.fake)
        if self.is_differentiable:
            op.register_autograd(self.backward, setup_context=self.save)
        if self.has_vmap_rule:
            op.register_vmap(self._vmap)
        self.op = getattr(torch.ops.klab, name).default

    @abstractmethod
    def key(self, *args: Any, **unused: Any) -> Hashable:
        """All that the choice of a variant depends on. What the variant checks for itself can be left out."""

    @abstractmethod
    def obstacle(self, *args: Any, **unused: Any) -> str | None:
        """Why the shapes or options suit no kernel. torch.compile traces this."""

    @abstractmethod
    def case(self, *args: Any, **unused: Any) -> dict[str, Any]:
        """The fields of the kernel's Case."""

    @abstractmethod
    def adapt(self, run: Callable[..., Any], *args: Any, **unused: Any) -> Callable[..., Any] | str:
        """A variant's `run` as a function of this operator's arguments, or why it cannot serve such calls."""

    @abstractmethod
    def by_torch(self, *args: Any, **unused: Any) -> Any:
        """The same result from torch's own operations, which also raise the errors of a bad call."""

    @abstractmethod
    def fake(self, *args: Any, **unused: Any) -> Any:
        """Empty outputs with the strides that `laid_out` gives."""

    def laid_out(self, output: Any, *args: Any) -> Any:
        """Compiled code relies on strides, whichever route ran."""
        return _each(Tensor.contiguous, output)

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.save_for_backward(*inputs[: self.tensors])
        ctx.options = inputs[self.tensors :]

    def backward(self, ctx: Any, *gradients: Any, **unused: Any) -> tuple[Tensor | None, ...]:
        raise NotImplementedError(f"the derivative for '{self.op.__name__.partition('.')[0]}' is not implemented.")

    def call(self, *args: Any) -> Any:
        if is_transformed():
            return self._dispatch(args)
        needs_gradient = False
        for tensor in args[: self.tensors]:
            if tensor is not None:
                if not is_plain(tensor):
                    return self._dispatch(args)
                if tensor.requires_grad:
                    needs_gradient = is_grad_enabled()
        if not needs_gradient:
            return self.run(args)
        if self.is_differentiable and self.choice(args).run:
            return self.function.apply(*args)
        return self.by_torch(*args)

    def run(self, args: tuple[Any, ...]) -> Any:
        try:  # as `choice` begins, which spares the usual call a frame
            route, run, _ = self.choices[self.key(*args)]
        except (KeyError, AttributeError, TypeError):
            route, run, _ = self.choice(args)
        if run is None:
            return self.by_torch(*args)
        try:
            return run(*args)
        except Exception as error:
            return self.recover(error, route, args)

    def recover(self, error: Exception, route: Route, args: tuple[Any, ...]) -> Any:
        """Sends a call to torch if its variant could not be built, or was never meant for it."""
        if _routes.is_build_failure(error):
            self.choices[self.key(*args)] = _routes.give_up(self.kernel, route.variant, error)
            self.repeats.clear()
        elif not self.eager_obstacle(args):
            raise error
        return self.by_torch(*args)

    def explain(self, *args: Any) -> Route:
        if reason := self._transform_obstacle(args) or self._obstacle(args):
            return _routes.to_torch(self.kernel, reason).route
        known = self.choices.get(self.key(*args))
        fresh = self._choose(args, name_refusals=True)
        return known.route if known and fresh.run else fresh.route

    def choice(self, args: tuple[Any, ...]) -> Choice:
        try:
            return self.choices[self.key(*args)]
        except (KeyError, AttributeError, TypeError):  # the last two, from arguments of the wrong type
            pass
        # An obstacle may lie in something that the key leaves out, so it is never remembered.
        if reason := self.eager_obstacle(args):
            return _routes.to_torch(self.kernel, reason)
        if len(self.choices) >= CHOICES_KEPT:
            self.choices.clear()
        return self.choices.setdefault(self.key(*args), self._choose(args))

    def _choose(self, args: tuple[Any, ...], name_refusals: bool = False) -> Choice:
        route, _, variant = _routes.choose(self.kernel, self.case(*args), args[0].device, name_refusals)
        adapted = None if variant is None else self.adapt(variant, *args)
        return _routes.to_torch(self.kernel, adapted) if isinstance(adapted, str) else Choice(route, adapted, variant)

    def _obstacle(self, args: tuple[Any, ...]) -> str | None:
        first = args[0]
        for tensor in (first, *(other for other in args[1 : self.tensors] if other is not None)):
            if type(tensor) not in _TRACEABLE or tensor.layout != torch.strided:
                return "the kernels take plain, dense tensors"
            if tensor.device.type not in KERNEL_DEVICES:
                return f"a tensor is on the {tensor.device.type} device"
            if tensor.device != first.device:
                return "the tensors are on different devices"
        if first.dtype not in self.dtypes:
            return f"no kernel takes {first.dtype}"
        return "the input is empty" if first.numel() == 0 else self.obstacle(*args)

    def eager_obstacle(self, args: tuple[Any, ...]) -> str | None:
        if any(isinstance(tensor, Tensor) and not torch._C._has_storage(tensor) for tensor in args[: self.tensors]):
            return "a tensor has no memory of its own"  # batched gradients, for one
        return self._obstacle(args)

    def _transform_obstacle(self, args: tuple[Any, ...]) -> str | None:
        if forward_ad._current_level >= 0:
            return "forward-mode derivatives are torch's"
        if _are_functorch_transforms_active() and not (
            self.has_vmap_rule and torch._C._functorch.is_batchedtensor(args[0])
        ):
            return "this torch.func transform has no rule for the kernel"
        return None

    def _dispatch(self, args: tuple[Any, ...]) -> Any:
        if self._transform_obstacle(args) or self._obstacle(args):
            return self.by_torch(*args)
        if not self.is_differentiable and is_grad_enabled():
            return self.by_torch(*args)
        return self.op(*args)

    def _as_declared(self, *args: Any) -> Any:
        # The dispatcher turns tuples into lists, which cannot be part of a key.
        args = tuple(tuple(arg) if isinstance(arg, list) else arg for arg in args)
        return self.laid_out(self.run(args), *args)

    def _vmap(self, info: Any, in_dims: tuple[int | None, ...], a: Tensor, *options: Any) -> tuple[Any, Any]:
        assert in_dims[0] is not None
        functorch = torch._C._functorch
        only_vmaps = all(level.key() == functorch.TransformType.Vmap for level in functorch.get_interpreter_stack())
        output = (self.op if only_vmaps else self.by_torch)(a.movedim(in_dims[0], 0), *options)
        return (output, 0) if isinstance(output, Tensor) else (tuple(output), (0,) * len(output))


def is_transformed() -> bool:
    """Whether something traces or transforms this thread's calls."""
    return (
        is_dynamo_compiling()
        or _len_torch_dispatch_stack() > 0
        or _are_functorch_transforms_active()
        or _is_tracing()
        or forward_ad._current_level >= 0
    )


def is_plain(tensor: Tensor) -> bool:
    return type(tensor) in _PLAIN and not tensor.is_neg()


def without_autocast(tensor: Tensor) -> AbstractContextManager[Any]:
    return nullcontext() if tensor.is_meta else torch.autocast(tensor.device.type, enabled=False)


def require_tensors(name: str, x: Any, weight: Any, *optional: Any) -> None:
    for operand in (x, weight, *(other for other in optional if other is not None)):
        if not isinstance(operand, Tensor):
            raise TypeError(f"{name}: expected a tensor, not {type(operand).__name__}")
    if not (x.is_floating_point() or x.is_complex()):
        raise RuntimeError(f"{name}: x must have a floating-point dtype, not {x.dtype}")


def filter_obstacle(weight: Tensor, bias: Tensor | None) -> str | None:
    covered = weight.dtype in FLOATS and (bias is None or bias.dtype in FLOATS)
    return None if covered else "no kernel takes a filter of this dtype"


def summing_dtype(x: Tensor, weight: Tensor) -> torch.dtype:
    return torch.promote_types(torch.promote_types(x.dtype, weight.dtype), torch.float32)


def dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _each(change: Callable[[Tensor], Tensor], output: Any) -> Any:
    return change(output) if isinstance(output, Tensor) else tuple(map(change, output))


def _autograd_function(name: str, operator: Operator) -> Any:
    def forward(ctx: Any, *args: Any) -> Any:
        # Autograd forbids changing in place a view that was made inside a Function.
        output = _each(lambda tensor: tensor.detach() if tensor._is_view() else tensor, operator.run(args))
        operator.save(ctx, args, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(operator.backward)}
    return type(f"Klab{name.title().replace('_', '')}", (torch.autograd.Function,), methods)
