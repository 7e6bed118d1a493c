"""A GPU made of bookkeeping, for a worker on the CPU: launches that torch.profiler and a stand-in ncu can see."""

import json
import os
from pathlib import Path

import torch

_events = []
_profiler_on = False


def launch(name, microseconds, blocks=1024, category="kernel"):
    start = _events[-1]["ts"] + _events[-1]["dur"] + 2 if _events else 0
    details = {"grid": [blocks, 1, 1], "block": [256, 1, 1], "registers per thread": 64, "shared memory": 0}
    details["correlation"] = len(_events)
    _events.append({"cat": category, "name": name, "ts": start, "dur": microseconds, "args": details})
    if _profiler_on and category == "kernel":
        with Path(os.environ["SEEN_BY_NCU"]).open("a") as seen:
            print(json.dumps([name, blocks, microseconds]), file=seen)


class _Profile:
    def __init__(self, activities):
        _events.clear()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        return False

    def export_chrome_trace(self, path):
        host = {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": 0, "dur": 1}
        Path(path).write_text(json.dumps({"traceEvents": [host, *reversed(_events)]}))


def _switch(on):
    global _profiler_on
    _profiler_on = on


torch.profiler.profile = _Profile
torch.cuda.profiler.start, torch.cuda.profiler.stop = lambda: _switch(True), lambda: _switch(False)
torch.Tensor.bitwise_not_ = lambda _: launch("marker", 1)
