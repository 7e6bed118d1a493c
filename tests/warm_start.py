"""`python -m klab`, but with the workers forked by a nursery that is already running, and has imported torch.

Usage: warm_start.py SOCKET ARGUMENT..., where SOCKET is the descriptor of the command line's end of that nursery.
"""

import io
import os
import socket
import sys
from pathlib import Path

from klab.__main__ import main
from klab.runner import processes


class BorrowedNursery(processes.Nursery):
    descriptor = int(sys.argv.pop(1))

    def __init__(self, *preloaded):
        self._socket, self._errors = socket.socket(fileno=os.dup(self.descriptor)), io.BytesIO()

    def spawn(self, environment, command=()):
        return super().spawn({**os.environ, **environment}, command)

    def close(self):
        self._socket.close()


sys.path[0] = str(Path.cwd())  # as with -m
processes.Nursery = BorrowedNursery
main()
