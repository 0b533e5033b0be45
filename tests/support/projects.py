"""Exports, built as a user would build them, and run from their own `main`."""

import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm_const as arm

import tinykiln
from tinykiln.device.emulators.simavr import bridge as simavr_bridge
from tinykiln.model.graph import parse

ROOT = Path(__file__).parents[2]
#: Hooks look for the `tinykiln` command on PATH.
PATH = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])

SELF_TESTING_MAIN = """#include "model.h"
static char arena[MODEL_ARENA_BYTES] __attribute__((aligned(MODEL_ARENA_ALIGNMENT)));
int main(void) { return model_self_test(arena); }
"""
BARE_ARM = ("-nostartfiles", "--specs=nano.specs", "-Wl,-e,main")

_MEMORY, _STACK, _PAINT = 1 << 24, 1 << 16, b"\xc9"


def export(model, folder, *, cpu="generic", board=None, format="c", with_runner=False, **options):
    """`model` is a file's bytes, or a `Model`. Gives the files to compile."""
    written = tinykiln.export(
        tinykiln.Model("model", parse(model)) if isinstance(model, bytes) else model,
        folder,
        board=board,
        cpu=None if board else cpu,
        format=format,
        with_runner=with_runner,
        options=tinykiln.BuildOptions(**options),
    )
    return [path for path in written.files if path.suffix in (".c", ".S")]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def run(*command, cwd=None, fails=False, **environment):
    """All that a command printed."""
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | {"PATH": PATH} | {key: str(value) for key, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert bool(result.returncode) == fails, result.stdout
    return result.stdout


def run_arm_main(path, core):
    """Runs a program linked with `BARE_ARM`. Only a Cortex-M4 or M7 may make unaligned accesses."""
    cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
    cpu.ctl_set_cpu_model(getattr(arm, f"UC_CPU_ARM_CORTEX_{core[7:9].upper()}"))
    cpu.mem_map(0, _MEMORY)
    cpu.mem_write(_MEMORY - _STACK, _PAINT * _STACK)
    with path.open("rb") as file:
        elf = ELFFile(file)
        for segment in elf.iter_segments("PT_LOAD"):
            cpu.mem_write(segment["p_vaddr"], segment.data())
        entry = elf["e_entry"]
    cpu.reg_write(arm.UC_ARM_REG_SP, _MEMORY)
    cpu.reg_write(arm.UC_ARM_REG_LR, 0x101)
    cpu.emu_start(entry | 1, 0x100)
    stack = cpu.mem_read(_MEMORY - _STACK, _STACK).lstrip(_PAINT)
    return SimpleNamespace(status=cpu.reg_read(arm.UC_ARM_REG_R0), stack_bytes=len(stack))


def macro(header, name):
    (line,) = (line for line in header.read_text().splitlines() if f"#define {name} " in line)
    return int(line.split()[2])


@contextmanager
def behind_a_port(*command):
    """Runs a program whose standard input and output are a serial port, and gives its name."""
    theirs, ours = os.openpty()
    with subprocess.Popen(command, stdin=theirs, stdout=theirs) as child:
        try:
            yield os.ttyname(ours)
        finally:
            child.kill()
            os.close(theirs)
            os.close(ours)


def simavr(elf):
    """The command that runs a program on an emulated Uno."""
    return [simavr_bridge(), "atmega328p", "16000000", elf]


def first_lines(command, count):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        watchdog = threading.Timer(60, child.kill)
        watchdog.start()
        lines = [child.stdout.readline().decode().strip() for _ in range(count)]
        watchdog.cancel()
        child.kill()
    return lines
