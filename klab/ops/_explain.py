"""Says which route a call takes."""

import inspect
from collections.abc import Callable
from typing import Any

from klab.ops._causal_conv1d import CAUSAL_CONV1D, WITH_STATES, causal_conv1d
from klab.ops._cholesky import CHOLESKY, CHOLESKY_EX, cholesky, cholesky_ex
from klab.ops._conv_transpose2d import CONV_TRANSPOSE2D, arguments, conv_transpose2d
from klab.ops._cross_scan_conv import CROSS_SCAN_CONV, cross_scan_conv
from klab.ops._factorization import bad_precision
from klab.ops._qr import GEQRF, QR, geqrf, qr
from klab.ops._routes import Route

_EXPLAINERS: dict[Callable[..., Any], Callable[..., Route]] = {
    geqrf: lambda a, precision: GEQRF.explain(a, precision),
    qr: lambda a, mode, precision: QR.explain(a, precision, mode),
    cholesky: lambda a, upper, precision: CHOLESKY.explain(a, precision),
    cholesky_ex: lambda a, upper, check, precision: (CHOLESKY if check else CHOLESKY_EX).explain(a, precision),
    causal_conv1d: lambda x, weight, bias, ids, states, final, out, activation: (
        WITH_STATES if final else CAUSAL_CONV1D
    ).explain(x, weight, bias, states, ids, activation),
    cross_scan_conv: CROSS_SCAN_CONV.explain,
    conv_transpose2d: lambda *given: CONV_TRANSPOSE2D.explain(*arguments(*given)),
}


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Route:
    """The route that `fn(*args, **kwargs)` takes, and why. It compiles nothing, so only a call finds a failed build."""
    if fn not in _EXPLAINERS:
        raise TypeError(f"explain takes a function of klab.ops, such as ops.qr, not {fn!r}")
    call = inspect.signature(fn).bind(*args, **kwargs)
    call.apply_defaults()
    if (precision := call.arguments.get("precision", "fp32")) not in ("fp32", "fast"):
        raise bad_precision(precision)
    return _EXPLAINERS[fn](*call.arguments.values())
