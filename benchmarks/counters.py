"""Runs one invoke under the hooks of `counters.c`, and gives what they counted."""

import ctypes
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import unicorn

from benchmarks.chips import CacheShape, Chip
from benchmarks.machine import ARENA, FLASH, Machine

#: How many pairs of a basic block and a step there is room for. A prime spreads them evenly.
_CAPACITY = 262_139
_NO_ADDRESS = 0xFFFF_FFFF


class BlockTally(NamedTuple):
    """What happened in one basic block, during one step of the model."""

    address: int
    size: int
    step: int
    #: Whether it ran within the step's kernel, and not in the schedule around it.
    in_kernel: bool
    entries: int
    #: How often it ended in a jump.
    taken: int
    #: The extra bus cycles of its unaligned loads and stores.
    unaligned: int
    flash_hits: int
    flash_misses: int
    ram_misses: int
    code_misses: int
    jump_misses: int


class _CacheState(ctypes.Structure):
    _fields_ = (
        ("line_bytes", ctypes.c_uint32),
        ("sets", ctypes.c_uint32),
        ("ways", ctypes.c_uint32),
        ("lines", ctypes.POINTER(ctypes.c_uint32)),
    )


class _RunState(ctypes.Structure):
    _fields_ = (
        ("code", _CacheState),
        ("data", _CacheState),
        ("flash_start", ctypes.c_uint32),
        ("flash_end", ctypes.c_uint32),
        ("cached_ram_start", ctypes.c_uint32),
        ("starts_kernel", ctypes.c_void_p),
        ("step_of_call", ctypes.c_void_p),
        ("calls", ctypes.c_uint32),
        ("calls_returned", ctypes.c_uint32),
        ("tallies", ctypes.c_void_p),
        ("capacity", ctypes.c_uint32),
        ("used", ctypes.c_uint32),
    )


@cache
def _hooks() -> ctypes.CDLL:
    package = Path(unicorn.__file__).parent
    engine = next((package / "lib").glob("libunicorn.so*"))
    with tempfile.TemporaryDirectory() as folder:
        options = ["-O2", "-shared", "-fPIC", f"-I{package / 'include'}", "-o", f"{folder}/c.so"]
        subprocess.run(["cc", *options, Path(__file__).with_suffix(".c"), engine], check=True)
        return ctypes.CDLL(f"{folder}/c.so")


def _empty(shape: CacheShape) -> _CacheState:
    lines = (ctypes.c_uint32 * (shape.sets * shape.ways))()
    return _CacheState(*shape, lines)


def counted_invoke(machine: Machine, chip: Chip, step_of_call: Sequence[int]) -> list[BlockTally]:
    """The caches start empty. `step_of_call` has the step of each kernel call, in their order."""
    kernels = {step.variant.function for step in machine.library.steps if step.variant}
    starts_kernel = np.zeros((machine.flash_end - FLASH) // 2 + 1, np.uint8)
    for name, address in machine.functions.items():
        # GCC names a specialised copy of a function like `name.constprop.0`.
        if name.partition(".")[0] in kernels:
            starts_kernel[(address - FLASH) // 2] = True
    steps = np.array(step_of_call, np.uint32)
    tallies = np.zeros((_CAPACITY, len(BlockTally._fields)), np.uint64)
    fast_bytes = chip.fast_arena_bytes
    run = _RunState(
        code=_empty(chip.code_cache),
        data=_empty(chip.data_cache),
        flash_start=FLASH,
        flash_end=machine.flash_end,
        cached_ram_start=_NO_ADDRESS if fast_bytes is None else ARENA + fast_bytes,
        starts_kernel=starts_kernel.ctypes.data,
        step_of_call=steps.ctypes.data,
        calls=len(steps),
        tallies=tallies.ctypes.data,
        capacity=_CAPACITY,
    )

    failed = _hooks().start_counting(machine.cpu._uch, ctypes.byref(run))
    machine.cpu.ctl_flush_tb()
    machine.call("invoke")
    if failed or _hooks().stop_counting(machine.cpu._uch):
        raise RuntimeError("Unicorn refused the counting hooks")
    if run.calls_returned != run.calls:
        raise RuntimeError(f"{run.calls_returned} kernel calls ran, and the plan has {run.calls}")
    return [BlockTally(*row) for row in tallies[tallies[:, 0] != 0].tolist()]
