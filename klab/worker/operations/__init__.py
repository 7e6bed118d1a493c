"""The requests that a worker answers: each public method of these classes is one, called by name."""

from klab.worker.operations.checks import Checks
from klab.worker.operations.clocks import Clocks
from klab.worker.operations.profiling import Profiling
from klab.worker.operations.searching import Searching


class Operations(Checks, Profiling, Searching, Clocks):
    pass
