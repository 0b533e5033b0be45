"""Runs one invoke under the plugin `helium_pipeline.c`, and gives the cycles that it counted."""

import bisect
import re
import subprocess
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.helium_machine import CODE, Image, Outcome
from benchmarks.helium_timing import is_call, timing_of
from tinykiln.tools.catalog import HOST_GCC, LLVM_OBJDUMP, QEMU

#: A line of the disassembly. A comment, or the name of a branch's target, may follow it.
_LINE = re.compile(
    r"^(?P<address>\w{8}): \w{4}(?P<second_half> \w{4})? +\t(?P<mnemonic>[a-z][\w.]*)"
    r"(?P<operands>[^@<\n]*)",
    re.MULTILINE,
)


class _Role(IntEnum):
    ORDINARY = 0
    CALL = 1
    LOOP_START = 2
    LOOP_END = 3


class _Entry(IntEnum):
    """The kind of function that starts with an instruction."""

    NONE = 0
    KERNEL = 1
    INVOKE = 2


class _Row(NamedTuple):
    """The plugin's `struct instruction`."""

    halfwords: int
    function: int
    role: _Role
    entry: _Entry
    pipe: int
    issue_cycles: int
    pipe_cycles: int
    latency: int
    inputs: int
    offsets: int
    results: int
    alignment: int
    pairs: bool


class PipelineTally(NamedTuple):
    """The cycles of one function, during one step of the model."""

    step: int
    #: Whether they are in the step's kernel, and not in the schedule around it.
    in_kernel: bool
    function: str
    cycles: int
    #: What unaligned loads and stores add to those.
    unaligned_cycles: int


def _role(mnemonic: str) -> _Role:
    if mnemonic in ("le", "letp"):
        return _Role.LOOP_END
    if mnemonic.startswith(("dls", "wls")):
        return _Role.LOOP_START
    return _Role.CALL if is_call(mnemonic) else _Role.ORDINARY


def _bits(registers: Sequence[int]) -> int:
    return sum(1 << register for register in set(registers))


@cache
def _timing_fields(mnemonic: str, operands: str) -> dict[str, Any]:
    fields = dict(vars(timing_of(mnemonic, operands)))
    for name in ("inputs", "offsets", "results"):
        fields[name] = _bits(fields[name])
    return fields


def _entries(image: Image) -> dict[int, _Entry]:
    ((library, _),) = image.cases
    kernels = {step.variant.function for step in library.steps if step.variant}
    entries = {}
    for address, name in image.functions.items():
        # GCC names a specialised copy of a function like `name.constprop.0`.
        if name.partition(".")[0] in kernels:
            entries[address] = _Entry.KERNEL
        elif name == f"{library.name}_invoke":
            entries[address] = _Entry.INVOKE
    return entries


def _rows(image: Image, starts: Sequence[int]) -> Iterator[tuple[int, _Row]]:
    """Each instruction and its address. Functions are numbered by their place in `starts`."""
    target = ("--triple=thumbv8.1m.main", "--mcpu=cortex-m55")
    command = [str(LLVM_OBJDUMP.require()), "--disassemble", *target, str(image.path)]
    entries = _entries(image)
    for line in _LINE.finditer(subprocess.check_output(command, text=True)):
        address = int(line["address"], 16)
        row = _Row(
            halfwords=2 if line["second_half"] else 1,
            function=bisect.bisect(starts, address) - 1,
            role=_role(line["mnemonic"]),
            entry=entries.get(address, _Entry.NONE),
            **_timing_fields(line["mnemonic"], line["operands"].strip()),
        )
        yield address, row


@cache
def _plugin_version() -> int:
    """QEMU 9 stopped loading plugins that declare the first version of its interface."""
    banner = subprocess.check_output([QEMU.require(), "--version"], text=True)
    major = int(re.findall(r"\d+", banner)[0])
    return 2 if major >= 9 else 1


def timed_run(image: Image, step_of_call: Sequence[int]) -> tuple[Outcome, list[PipelineTally]]:
    """The image must invoke one library once. `step_of_call` has the step of each kernel call."""
    starts = sorted(image.functions)
    rows = dict(_rows(image, starts))
    code = np.zeros(((max(rows) - CODE) // 2 + 1, len(_Row._fields)), np.uint32)
    for address, row in rows.items():
        code[(address - CODE) // 2] = row
    steps = max(step_of_call) + 1
    header = (CODE, len(code), len(starts), steps, len(step_of_call))
    program = b"".join(np.array(part, np.uint32).tobytes() for part in (header, code, step_of_call))
    (image.folder / "program.bin").write_bytes(program)

    options = ["-O2", "-shared", "-fPIC", f"-DPLUGIN_VERSION={_plugin_version()}"]
    source = Path(__file__).with_suffix(".c")
    subprocess.run(
        [HOST_GCC.require(), *options, source, "-o", image.folder / "pipeline.so"], check=True
    )
    (outcome,) = image.run(("-plugin", "./pipeline.so"), timeout=900)

    counts = np.fromfile(image.folder / "accounts.bin", np.uint64)
    if counts[0] != len(step_of_call):
        raise RuntimeError(f"{counts[0]} kernel calls ran, and the plan has {len(step_of_call)}")
    accounts = counts[1:].reshape(steps, 2, len(starts), 2)
    tallies = []
    for step, in_kernel, function in np.argwhere(accounts.any(axis=-1)).tolist():
        name = image.functions[starts[function]]
        cycles = accounts[step, in_kernel, function].tolist()
        tallies.append(PipelineTally(step, bool(in_kernel), name, *cycles))
    return outcome, tallies
