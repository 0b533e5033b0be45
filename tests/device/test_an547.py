"""The Corstone-300, and QEMU, which runs it."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

import tinykiln
from tests.support.builder import random_inputs
from tests.support.firmware import board_from, firmware_of, small_cnn, validate_on
from tests.support.projects import ROOT
from tinykiln import device
from tinykiln.engines import compile_tflm
from tinykiln.errors import InputError, ToolError
from tinykiln.linking import link
from tinykiln.linking.elf import symbols
from tinykiln.model.graph import parse
from tinykiln.targets import load_board

BOARD = "mps3_an547"
HOLD_AN_EMULATOR = """
import time
from tests.support.firmware import firmware_of, small_cnn
from tinykiln import device
firmware = firmware_of(small_cnn(), "mps3_an547")
with device.emulate(firmware) as line:
    device.connect(line, firmware)
    print(firmware.elf, flush=True)
    time.sleep(60)
"""


def model():
    return tinykiln.Model("net", parse(small_cnn()))


def processes_running(elf):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.fsencode(elf) in (process / "cmdline").read_bytes():
                found.append(process)
    return found


def test_qemu_has_no_network_socket_and_ends_when_its_run_is_killed(tmp_path):
    command = [sys.executable, "-c", HOLD_AN_EMULATOR]
    environment = os.environ | {"TMPDIR": str(tmp_path), "TINYKILN_CACHE": str(tmp_path)}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE) as run:
        elf = run.stdout.readline().decode().strip()
        assert elf.endswith("firmware.elf")
        processes = processes_running(elf)
        files = [str(link.readlink()) for each in processes for link in (each / "fd").iterdir()]
        run.kill()
    assert processes
    assert not [name for name in files if name.startswith("socket:")]
    deadline = time.monotonic() + 10
    while processes_running(elf) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not processes_running(elf)


def test_a_run_in_qemu_reports_no_cycles():
    result = tinykiln.flash(model(), BOARD, emulate=True, samples=2)
    assert result.passed
    assert result.validation.cycles is None
    assert not result.budget.time.measured


def test_the_bound_holds_through_an_interrupt_amid_vector_code():
    source = """#include "model.h"
        int model_init(void *arena) { return 0; }
        void *model_input(void *arena, int index) { return arena; }
        const void *model_output(void *arena, int index) { return arena; }
        /* Its use of a vector makes the core fill the room that it left for the others. */
        void __vector_systick(void) { __asm__ volatile("vmov.i8 q0, #0"); }
        int model_invoke(void *arena) {
            /* The store to ICSR raises SysTick's interrupt. */
            __asm__ volatile(
                "sub sp, #400; vpush {d8-d15}; vmov.i8 q0, #1; str %0, [%1]; dsb; isb;"
                "vpop {d8-d15}; add sp, #400" : : "r"(1 << 26), "r"(0xE000ED04) : "d0", "d1");
            return 0;
        }"""
    plain = firmware_of(small_cnn(), BOARD)
    files = {"model.h": plain.library.files["model.h"], "model.c": source}
    firmware = link(replace(plain.library, files=files), plain.board)
    with device.emulate(firmware) as line:
        session = device.connect(line, firmware)
        session.run(random_inputs(firmware.library.graph)[0])
        assert 400 + 64 + 104 < session.stack_peak() <= firmware.stack_bytes


def test_an_arena_that_is_too_large_for_the_dtcm_runs_from_the_sram(tmp_path):
    board = board_from(tmp_path, f'extends = "{BOARD}"\nram.size = 640')
    firmware = firmware_of(small_cnn(), board, keep_input=True, optimize="speed")
    assert dict(symbols(firmware.elf))["arena"].start == 0x3100_0000
    with device.emulate(firmware) as line:
        assert validate_on(line, firmware).passed


def test_flash_without_a_programmer_says_what_to_copy_where(tmp_path):
    with pytest.raises(ToolError, match="load it by hand") as error:
        tinykiln.flash(model(), BOARD)
    copy, *others = error.value.evidence
    image = Path(copy.removeprefix("1. Copy ").partition(" to the folder SOFTWARE")[0])
    tinykiln.build(model(), BOARD, tmp_path)
    assert image.read_bytes() == (tmp_path / "model.bin").read_bytes()
    assert "AN547/images.txt" in others[0]
    assert f"IMAGE0FILE: \\SOFTWARE\\{image.name}" in "\n".join(others)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("clock_hz = 25_000_000", "32 MHz"),
        ("flash.load_address = 4096", "address 0"),
        ('flash.size = "1 MiB"', "at most 512"),
        ("serial.baud = 3_000_000", "cannot make"),
    ],
)
def test_what_an_an547_cannot_do_is_refused(tmp_path, key, cause):
    with pytest.raises(InputError, match=cause):
        board_from(tmp_path, f'extends = "{BOARD}"\n{key}')


@pytest.mark.parametrize("fpu", ["none", "fpv4-sp-d16"])
@pytest.mark.parametrize("core", ["cortex-m55", "cortex-m85"])
def test_any_chip_with_helium_is_linked_and_gated(tmp_path, core, fpu):
    text = f'core = "{core}"\nfpu = "{fpu}"\nflash = "64 KiB"\nram = "8 KiB"'
    budget = tinykiln.check(model(), board_from(tmp_path, text))
    assert budget.linked
    assert budget.fits


@pytest.mark.parametrize("parent", ["nrf52840dk", "nucleo_f446re"])
def test_a_file_that_gives_an_m4_board_the_core_of_an_m55_still_opens(tmp_path, parent):
    assert board_from(tmp_path, f'extends = "{parent}"\ncore = "cortex-m55"').core == "cortex-m4"


def test_tflite_micro_is_given_the_arena_that_its_helium_kernels_need():
    graph = parse(small_cnn())
    usual = compile_tflm(graph, load_board("stm32f7").cpu)
    helium = compile_tflm(graph, load_board(BOARD).cpu)
    assert helium.arena_bytes > usual.arena_bytes
    assert f"MODEL_ARENA_BYTES {helium.arena_bytes}\n" in usual.files["model.h"]
