"""Threads, processes, compiled kernels, safe writes, and the state of the caller's program."""
