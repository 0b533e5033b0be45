"""Kernels in plain C99, for any CPU."""
