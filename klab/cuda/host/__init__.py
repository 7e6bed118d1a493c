"""The CPU back end: CUDA source compiled by the host compiler, with threads as fibers."""
