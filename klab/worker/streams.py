"""Probes of how a variant uses CUDA streams. Each stalls a stream, so that a race is lost every time."""

import math
from typing import Any

import torch

from klab.records.checks import Probe
from klab.worker.subject import Inputs
from klab.worker.tensors import Fingerprint, fingerprint, overlap, refilled, tensors_in
from klab.worker.trial import Finding, Trial

_POOLED_STREAMS = 32  # torch hands out this many of each priority, in turn
_CYCLES_PER_S = 2e9


def side_stream(trial: Trial) -> None:
    """Reads the output on the caller's stream while every other stream is stalled, and again when all are done."""
    others = [torch.cuda.Stream(priority=priority) for priority in (0, -1) for _ in range(_POOLED_STREAMS)]
    cycles = _stall_cycles(trial)
    early: Fingerprint = ()

    def stalled(inputs: Inputs) -> Any:
        nonlocal early
        for stream in others:
            with torch.cuda.stream(stream):
                torch.cuda._sleep(cycles)
        output = trial.run(*inputs)
        early = fingerprint(output)
        return output

    for _ in range(3 if trial.quick else 2):
        trial.let_go()
        output = trial.call(None, through=stalled)
        if early != trial.output_print:
            raise Finding(
                Probe.SIDE_STREAM,
                "its output was still being written on another stream when the call returned; "
                "end with torch.cuda.current_stream().wait_stream(side)",
            )
        trial.let_go()
        _spoil(output, trial.inputs)
        del output


def current_stream(trial: Trial) -> None:
    """Calls on a stream of the caller's, where the input arrives late."""
    trial.let_go()
    late, cycles = trial.subject.inputs(trial.case, trial.seed), _stall_cycles(trial)
    trial.input_print = fingerprint(late)

    def on_stream(inputs: Inputs) -> Any:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(cycles)
            trial.inputs = refilled(trial.inputs, late)
            return trial.run(*trial.subject.spare(trial.inputs))

    output = trial.call(None, through=on_stream)
    late = ()
    trial.insist(
        output,
        Probe.CURRENT_STREAM,
        "called on another stream, it ran before its input was ready; launch on torch.cuda.current_stream(), "
        "and make side streams wait for that one",
    )


def _stall_cycles(trial: Trial) -> int:
    return int(min(0.01 + 2 * trial.least_cost_s, 0.05) * _CYCLES_PER_S)


def _spoil(output: Any, inputs: Inputs) -> None:
    """The next output gets this memory, where a right answer would hide work that is not done yet."""
    with torch.inference_mode():
        for tensor in tensors_in(output):
            if not any(overlap(tensor, given) for given in tensors_in(inputs)):
                tensor.detach().fill_(math.nan if tensor.is_floating_point() else 1)
