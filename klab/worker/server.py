"""The worker's loop: one JSON request a line in, one JSON reply a line out."""

import base64
import ctypes
import inspect
import json
import os
import pickle
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any, NoReturn

import torch

from klab import cuda
from klab.base import stacks
from klab.base.codec import decode, encode
from klab.base.errors import MissingError, UsageError, describe, locate, missing_package
from klab.cuda.relatives import leave_cores_idle
from klab.protocol import Opening
from klab.records import Status
from klab.worker import (
    handlers,  # noqa: F401  (imported before the fork, and then found by name)
    used_files,
)
from klab.worker.cupy_kernels import is_from_cupy_without_gpu
from klab.worker.machine import CROWDED_OUT, is_crowded_out, is_spoiled
from klab.worker.session import Session

_NO_GPU = re.compile(
    "not compiled with (CUDA|cuDNN)|no NVIDIA driver|No CUDA GPUs|CUDA_HOME environment variable is not set"
    "|requires CUDA support|instantiate dummy base class|with arguments from the 'CPU' backend"
    "|Cannot access accelerator device|Cannot initialize CUDA without|compiled without (CUDA|cuDNN)|No viable backend"
    "|not implemented for '(Half|BFloat16|Float8)"
    r"|libcuda\.so|cudaErrorInsufficientDriver|cudaErrorNoDevice"
)


def serve() -> NoReturn:
    # The protocol keeps the real streams, so that nothing a kernel prints or reads can touch it.
    # A buffered file goes on with a write that a signal has cut short.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    greeting = json.loads(requests.readline())
    stacks.answer_in(Path(greeting["stack_file"]))
    print(json.dumps({"klab": "ready", "pid": os.getpid()}), file=replies, flush=True)

    leave_cores_idle()
    used_files.watch()
    session = Session(decode(Opening, greeting["opening"]))
    for line in requests:
        request = json.loads(line)
        try:
            reply = _answer(session, request["handler"], request["arguments"], request["keywords"])
        except BaseException as error:  # even a kernel's sys.exit() is its failure, not the worker's end
            reply = _failure(error)
        _flush_kernel_output()
        print(json.dumps({"klab": "reply", **reply}), file=replies, flush=True)
    os._exit(0)


def _answer(session: Session, name: str, arguments: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """The runner cannot import the handler, so the reply's type goes back with its value."""
    handler = pkgutil.resolve_name(name)
    signature = inspect.signature(handler)
    given = signature.bind(session, *arguments, **keywords).arguments
    decoded = {key: decode(signature.parameters[key].annotation, given[key]) for key in list(given)[1:]}
    reply_type = base64.b64encode(pickle.dumps(signature.return_annotation)).decode()
    return {"value": encode(handler(session, **decoded)), "type": reply_type}


def _failure(error: BaseException) -> dict[str, Any]:
    cause = error.__cause__ if isinstance(error, UsageError) and error.__cause__ else error
    if isinstance(cause, cuda.Unavailable):
        return {"status": Status.UNAVAILABLE, "message": str(cause)}
    if is_from_cupy_without_gpu(cause):
        return {"status": Status.UNAVAILABLE, "message": f"needs a GPU: it uses CuPy ({locate(cause)})"}
    if package := missing_package(cause):
        return {"status": Status.UNAVAILABLE, "message": f"it needs the Python package {package}: {locate(cause)}"}
    if _NO_GPU.search(str(cause)) and not isinstance(error, MissingError) and not torch.cuda.is_initialized():
        first_sentence = re.split(r"\. |\n", locate(cause))[0]
        return {"status": Status.UNAVAILABLE, "message": f"it needs a GPU or the CUDA toolkit: {first_sentence}"}
    if is_crowded_out(cause):
        return {"status": Status.UNAVAILABLE, "message": CROWDED_OUT}
    if isinstance(error, UsageError | MissingError):
        return {"exit_status": error.exit_status, "message": str(error)}
    message = describe(error)
    if isinstance(error, SystemExit):
        message = message.replace("SystemExit:", "it called exit with status")
    if is_spoiled():
        return {"status": Status.CRASH, "message": message.partition("\n")[0], "replace": True}
    return {"status": Status.ERROR, "message": message}


def _flush_kernel_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        if not stream.closed:
            stream.flush()
    ctypes.CDLL(None).fflush(None)
