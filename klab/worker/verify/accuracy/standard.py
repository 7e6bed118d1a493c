"""What is right on one set of inputs. It looks only as closely as an output's verdict needs."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from klab.base.errors import describe
from klab.runtime.spec import Tolerance
from klab.worker import gradients, sizing
from klab.worker.machine import is_crowded_out
from klab.worker.subject import Inputs, Subject
from klab.worker.tensors import map_with_weights, pieces, tensors_in
from klab.worker.verify.accuracy import bounds, tolerances
from klab.worker.verify.accuracy.bounds import Errors, Reading
from klab.worker.verify.accuracy.departure import Departure, Scale, Unjudgeable
from klab.worker.verify.accuracy.finiteness import finite, is_surely_finite, not_finite, nowhere
from klab.worker.verify.accuracy.noise import Noise, countable, is_discrete, root_mean_square, slope
from klab.worker.verify.accuracy.reruns import Reruns, widened
from klab.worker.verify.accuracy.rounding import TF32

Piece = tuple[str, Tensor, Tensor, list[int]]

_FEW_RUNS, _MANY_RUNS = 2, 16
_ONE_ROUNDING = 0.51  # of a bound that has no noise in it yet
_CHAOTIC = 0.02  # of the output's size: with more noise than this, a harder case has no answer to speak of
_CHAOTIC_TOLERANCE = 0.25
_LOOSE = 0.1
_UNLIKE_ITSELF = 0.05
_AS_BAD_AS_REFERENCE = 20
_BYTES_AN_ELEMENT = 96  # of inputs and outputs, while the noise is measured
_ELEMENTS_AT_ONCE = 1 << 24


class _Opaque(ValueError):
    """No noise reaches the reference's arithmetic."""


class Standard:
    def __init__(
        self,
        subject: Subject,
        inputs: Inputs,
        answer: Any,
        departure: Departure | None = None,
        tolerance: Tolerance | None = None,
        *,
        without_tf32: bool = False,
    ) -> None:
        self._subject, self._inputs, self._departure = subject, inputs, departure
        self._tolerance = tolerance or subject.spec.tolerance
        self._answer = [tensor.detach() for tensor in tensors_in(answer)]
        self._names = gradients.output_names(answer)
        allows_tf32 = subject.spec.is_network or torch.backends.cuda.matmul.fp32_precision == "tf32"
        self._product_roundoff = TF32 * (allows_tf32 and not without_tf32)
        self.hints: dict[str, str] = {}  # for a gate that fails, what the evidence says of the cause
        self.warnings: list[str] = []

    def pieces(self, output: Any, only_gradients: bool = False) -> Iterator[Piece]:
        outputs = tensors_in(gradients.forward_output(output))
        found = tensors_in(output)[len(outputs) :]  # the gradients come last, whatever outputs are left out
        numbered = [*enumerate(outputs * (not only_gradients)), *enumerate(found, len(self._answer) - len(found))]
        for position, got in numbered:
            if not got.numel():
                continue
            for reading, origin in self._readings(position, got.detach()):
                parts = [self._names[position]] * (len(self._names) > 1) + [reading.test] * bool(reading.test)
                name = f"close: {', '.join(parts)}" if parts else "close"
                self.hints[name] = reading.hint
                origin = [*origin, *[0] * got.ndim][: reading.error.ndim]
                yield name, reading.error, reading.bound.expand_as(reading.error), origin

    def scales(self) -> list[Scale]:
        def scale(position: int, own: Tensor) -> Scale:
            has_noise = self._noise and own.numel() and not is_discrete(own)
            sigma = self._noise.spread(position, _FEW_RUNS).sigma if self._noise and has_noise else torch.zeros(())
            return Scale(_mean_size(own), float(sigma.mean()))

        return [scale(position, own) for position, own in enumerate(self._answer)]

    def _readings(self, position: int, got: Tensor) -> Iterator[tuple[Reading, list[int]]]:
        is_integer = is_discrete(got) and not got.is_floating_point()
        tolerance = None if is_integer and self._tolerance and self._tolerance.atol < 1 else self._tolerance
        # Once there is an exact answer, the reference's distance from it is worth showing.
        readings = [] if "_noise" in vars(self) else self._first_look(position, got, tolerance)
        try:
            if not readings and tolerance is None and self._noise:
                measure = self._of_steps if is_discrete(got) else self._of_floats
                readings = measure(self._noise, position, got)
        except (RuntimeError, ValueError, AssertionError) as error:
            if is_crowded_out(error):
                raise
            if self._departure and not isinstance(error, torch.OutOfMemoryError | _Opaque):
                raise Unjudgeable(f"the reference fails once it is rounded otherwise: {describe(error)}") from error
            self._noise = None
            self._warn(f"its reference cannot be rerun ({describe(error)})")
        if readings:
            yield from ((reading, []) for reading in readings)
        else:
            yield from self._within(tolerance or tolerances.fixed(got, self._product_roundoff), position, got)

    def _first_look(self, position: int, got: Tensor, tolerance: Tolerance | None) -> list[Reading]:
        """Readings that pass, if the output equals the reference's or is as close as a slow reference."""
        own = self._answer[position]
        if _identical(got, own):
            return [Reading("", torch.zeros(()), torch.zeros(()))]
        if tolerance or is_discrete(got) or not self._subject.has_slow_reference(self._inputs):
            return []
        if len(self._plain_exact) != len(self._answer):
            return []
        exact = self._plain_exact[position]
        readings = tolerances.as_close_as(own, got, exact) if exact.shape == got.shape else []
        return readings if readings and _worst(readings) <= 1 else []

    @cached_property
    def _plain_exact(self) -> list[Tensor]:
        def wide(tensor: Tensor) -> Tensor:
            return tensor if is_discrete(tensor) else widened(tensor.detach()).requires_grad_(tensor.requires_grad)

        with contextlib.suppress(Exception):  # the reruns cope with more
            if self._fits:
                answer = self._subject.answer_of(*map_with_weights(wide, self._reference_and_inputs()))
                return [wide(tensor.detach()) for tensor in tensors_in(answer)]
        return []

    @property
    def _fits(self) -> bool:
        elements = sum(tensor.numel() for tensor in tensors_in((self._inputs, self._answer)))
        return elements * _BYTES_AN_ELEMENT <= sizing.memory(self._subject.device)

    @cached_property
    def _noise(self) -> Noise | None:
        if not self._fits:
            self._warn("the case is too large to rerun in float64")
            return None
        try:
            noise = self._new_noise(self._product_roundoff)
            exact = noise.reruns.exact
            if [(t.shape, is_discrete(t)) for t in exact] != [(t.shape, is_discrete(t)) for t in self._answer]:
                raise ValueError("its outputs change their form")
            if any(self._is_unlike_itself(noise, at) for at in range(len(exact))):
                raise ValueError("it answers otherwise")
        except Exception as error:
            if is_crowded_out(error):  # the verdict must not depend on who else is on the card
                raise
            self._warn(f"its reference cannot be rerun in float64 ({describe(error)})")
            return None
        return noise

    def _new_noise(self, product_roundoff: float) -> Noise:
        return Noise(Reruns(self._subject.answer_of, self._reference_and_inputs, product_roundoff))

    def _reference_and_inputs(self) -> Inputs:
        """The reference may be a module, whose weights widen with the inputs."""
        return self._subject.spec.reference, *self._subject.spare(self._inputs)

    def _warn(self, reason: str) -> None:
        if not self._tolerance and not self._departure:
            self.warnings.append(f"a fixed tolerance judged it, since {reason.splitlines()[0]:.200}")

    def _is_unlike_itself(self, noise: Noise, position: int) -> bool:
        """As with dropout. The room that is left for the reference's own error would then admit anything."""
        own, exact = self._answer[position], noise.reruns.exact[position]
        if is_discrete(own) or not own.numel():
            return False
        apart = root_mean_square(finite(bounds.difference(own, exact)))
        if apart <= _UNLIKE_ITSELF * root_mean_square(finite(exact)):
            return False
        return apart > 10 * max(noise.spread(position, _FEW_RUNS).overall, bounds.least_noise(own.dtype))

    def _of_floats(self, noise: Noise, position: int, got: Tensor) -> list[Reading]:
        own, exact = self._answer[position], noise.reruns.exact[position]
        errors = self._errors(noise, position, got)
        for stage in (stage for stage in (0, _FEW_RUNS, _MANY_RUNS) if stage >= noise.runs):
            readings = self._of_floats_at(noise, stage, position, errors)
            worst = _worst(readings)
            is_hopeless = stage and worst > 4 and not noise.reruns.may_tie and _most_fail(readings[0])
            if worst <= (1 if stage else _ONE_ROUNDING) or is_hopeless:
                break
        if worst <= 1:
            return readings + [cut for cut in bounds.truncation(got, exact) if not bounds.truncation(own, exact)]
        if not noise.spread(position, _FEW_RUNS).overall and finite(bounds.difference(own, exact)).any():
            raise _Opaque("it computes outside torch's operations")
        if self._departure and worst < _AS_BAD_AS_REFERENCE:
            own_errors = self._errors(noise, position, own)
            if _worst(self._of_floats_at(noise, stage, position, own_errors, with_room=False)) > 1:
                raise Unjudgeable("the reference is no more accurate here")
        if self._suggests_tf32(noise, position, errors, readings[0]):
            readings[0].hint = "A product in TF32 (tl.dot's default) errs by this much"
        return readings

    def _errors(self, noise: Noise, position: int, got: Tensor) -> Errors:
        exact = noise.reruns.exact[position]
        return Errors(got, exact, self._undefined(got, self._answer[position], exact))

    def _of_floats_at(
        self, noise: Noise, stage: int, position: int, errors: Errors, with_room: bool = True
    ) -> list[Reading]:
        got, exact, own = errors.got, errors.exact, self._answer[position]
        spread = noise.spread(position, stage and noise.affordable(stage), by_column=got.element_size() >= 4)
        errors = errors.without(spread.unsure | noise.tied(position, got) if stage == _MANY_RUNS else spread.unsure)
        size = root_mean_square(finite(exact)) if stage else math.inf
        if stage and self._departure:
            if self._departure.other_values and spread.overall > _CHAOTIC * size:
                return [_only_finite(got, exact, errors.unjudged)]
            # Or 2·sigmoid(2x) − 1 would fail as tanh near zero.
            least = self._departure.usual()[position].sigma
            spread = replace(spread, sigma=spread.sigma.clamp(min=least), slope=spread.slope + least / (size or 1))
        elif spread.overall > _LOOSE * size:
            self.warnings.append(
                f"rounding alone moves its {self._names[position]} by over {_LOOSE:.0%}, so the gate is loose"
            )
        roundoff = noise.reruns.roundoffs[position]
        if stage and got.dtype == torch.float16:  # whose subnormal numbers a mean's gradient soon reaches
            least = bounds.least_noise(got.dtype)
            spread = replace(spread, sigma=spread.sigma.clamp(min=least))
            roundoff = max(roundoff, least / (size or math.inf))
        readings = errors.readings(spread, roundoff)
        if stage and noise.reruns.may_truncate and _worst(readings) > 1:
            drift = noise.drift(position)
            spread = replace(spread, sigma=torch.maximum(spread.sigma, drift.abs()))
            roundoff = max(roundoff, abs(slope(drift, exact)))
            readings = errors.readings(spread, roundoff)
        if stage and with_room and (_worst(readings) > 1 or _identical(got, own)):
            own_errors = Errors(own, exact, errors.unjudged | not_finite(own))
            return bounds.with_room_for(readings, own_errors.readings(spread, roundoff))
        return readings

    def _of_steps(self, noise: Noise, position: int, got: Tensor) -> list[Reading]:
        own = self._answer[position]
        measure = partial(bounds.of_steps, exact=noise.reruns.exact[position], reach=noise.reaches[position])
        readings = measure(got, unjudged=noise.tied(position, got) | (countable(got) == countable(own)))
        if self._departure and _worst(readings) > 1 and _worst(measure(own, unjudged=noise.tied(position, own))) > 1:
            raise Unjudgeable("the reference is no more accurate here")
        return readings

    def _within(self, tolerance: Tolerance, position: int, got: Tensor) -> Iterator[tuple[Reading, list[int]]]:
        own, noise = self._answer[position], self._noise
        exact, size = noise.reruns.exact[position] if noise else own, _mean_size(own)
        least = self._grown_bound(tolerance, position, size)
        other_values = self._departure and self._departure.other_values
        is_chaotic = other_values and (noise is None or least.mean() > _CHAOTIC_TOLERANCE * size)
        for index in pieces(got, _ELEMENTS_AT_ONCE):
            part, wanted = got[index], widened(exact[index])
            unjudged = self._undefined(part, own[index], wanted)
            reading = tolerances.within(tolerance, part, own[index], wanted, size)
            reading.bound = torch.maximum(reading.bound, least.expand(got.shape)[index])
            if noise and reading.share > 1:
                unjudged = unjudged | noise.tied(position, got)[index]
            reading.error.masked_fill_(unjudged, 0)
            yield _only_finite(part, wanted, unjudged) if is_chaotic else reading, [piece.start for piece in index]

    def _grown_bound(self, tolerance: Tolerance, position: int, size: float) -> Tensor:
        """On a derived case, a tolerance's usual bound, grown as the values or their noise have."""
        if not self._departure:
            return torch.zeros((), device=self._subject.device)
        usual, noise = self._departure.usual()[position], self._noise
        growth = torch.tensor(max(1.0, size / (usual.size or math.inf)), device=self._subject.device)
        if noise and usual.sigma:
            growth = torch.maximum(growth, noise.spread(position, noise.affordable(_MANY_RUNS)).sigma / usual.sigma)
        return growth * (tolerance.atol + (tolerance.rtol + tolerance.of_typical) * usual.size)

    def _undefined(self, got: Tensor, own: Tensor, exact: Tensor) -> Tensor:
        """Where the output is NaN or infinite as the reference's is, and where NaN is no answer."""
        own = widened(own)
        if self._departure and self._departure.nan_is_undefined:
            return own.isnan() | exact.isnan() | (own.isinf() & (widened(got) == own))
        if is_surely_finite(own):
            return nowhere(own)
        wide = widened(got)
        return (own.isnan() & wide.isnan()) | (own.isinf() & (wide == own))

    def _suggests_tf32(self, noise: Noise, position: int, errors: Errors, each: Reading) -> bool:
        """Only if there is a product, the errors are everywhere, and TF32's noise accounts for them."""
        got = errors.got
        is_possible = got.dtype == torch.float32 and noise.reruns.has_products and not self._product_roundoff
        if not (is_possible and _most_fail(each)):
            return False
        coarser = self._new_noise(TF32)
        # Truncating operands of one sign looks like a wrong scale, but only like one of this size.
        if errors.is_scaled and abs(errors.lean - slope(coarser.drift(position), errors.exact)) > abs(errors.lean) / 5:
            return False
        return _worst(self._of_floats_at(coarser, _FEW_RUNS, position, self._errors(coarser, position, got))) <= 1


def _worst(readings: list[Reading]) -> float:
    return max(reading.share for reading in readings)


def _most_fail(reading: Reading) -> bool:
    return float((~(reading.error <= reading.bound)).double().mean()) > 0.5


def _only_finite(got: Tensor, exact: Tensor, unjudged: Tensor) -> Reading:
    wide = widened(got)
    error = wide.abs().masked_fill_(wide.isfinite() | ~exact.isfinite() | unjudged, 0)
    return Reading("", error, error.new_zeros(()))


def _identical(got: Tensor, own: Tensor) -> bool:
    if got.element_size() == 1:
        return torch.equal(got.view(torch.uint8), own.view(torch.uint8))
    return torch.equal(got, own)


def _mean_size(tensor: Tensor) -> float:
    total = sum(float(finite(widened(tensor[index])).abs().sum()) for index in pieces(tensor, _ELEMENTS_AT_ONCE))
    return total / max(tensor.numel(), 1)
