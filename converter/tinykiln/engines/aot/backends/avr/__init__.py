"""Kernels for the 8-bit AVR."""
