"""One folder for each instruction set, with its kernels, their costs and their templates.

`portable.Backend` is the whole interface, and runs every layer in plain C. Each other back end
extends it, and names its class `BACKEND`. Nothing outside these folders asks which CPU this is.
"""

from importlib import import_module

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.portable import Backend

__all__ = ["Backend", "backend_for"]


def backend_for(cpu: Cpu) -> Backend:
    backend: type[Backend] = import_module(f"{__name__}.{cpu.backend}").BACKEND
    return backend(cpu)
