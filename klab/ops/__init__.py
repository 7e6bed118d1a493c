"""klab's kernels as drop-in PyTorch functions. What no kernel covers goes to torch; `explain` says which it is."""

from klab.ops._causal_conv1d import causal_conv1d
from klab.ops._cholesky import cholesky, cholesky_ex
from klab.ops._conv_transpose2d import conv_transpose2d
from klab.ops._cross_scan_conv import cross_scan_conv
from klab.ops._explain import explain
from klab.ops._qr import geqrf, qr
from klab.ops._routes import FallbackWarning, Route

__all__ = [
    "FallbackWarning",
    "Route",
    "causal_conv1d",
    "cholesky",
    "cholesky_ex",
    "conv_transpose2d",
    "cross_scan_conv",
    "explain",
    "geqrf",
    "qr",
]
