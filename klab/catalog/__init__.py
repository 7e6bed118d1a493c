"""Finds kernels and variants. Only `loading` imports them, and only the worker imports `loading`."""
