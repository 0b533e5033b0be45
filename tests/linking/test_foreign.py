import random
import subprocess

import pytest

from tests.support.firmware import firmware_of, small_cnn
from tinykiln import BuildOptions, InputError, load_board
from tinykiln.linking.foreign import measure_elf
from tinykiln.targets import bare_chip
from tinykiln.tools import catalog

#: 1,000 bytes of code, 8 of padding, 24 of constants, 100 of data and 2,000 of zeros.
PROGRAM = """
    .text; .space 1000
    .section .rodata; .balign 16; .space 24
    .data; .space 100
    .bss; .space 2000
    .section .extra, "aw", %nobits; .space {extra}
"""
SCRIPT = """
    MEMORY {{ F : ORIGIN = {flash}, LENGTH = 8M  R : ORIGIN = {ram}, LENGTH = 8M }}
    SECTIONS {{
        .text : {{ *(.text) }} > F
        .rodata : {{ *(.rodata) }} > F
        .data : {{ *(.data) }} > R AT > F
        .bss : {{ *(.bss) }} > R
        .extra {at} (NOLOAD) : {{ *(.extra) }}
    }}
"""


def linked(folder, flash=0x0800_0000, extra=0, at=0xC000_0000, ram=0x2000_0000):
    (folder / "own.s").write_text(PROGRAM.format(extra=extra))
    (folder / "own.ld").write_text(SCRIPT.format(flash=flash, at=at, ram=ram))
    command = [catalog.ARM_GCC.require(), "-nostdlib", "-Town.ld", "own.s", "-o", "own.elf"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "own.elf"


def measure(path, board="stm32f7", stack=None):
    board = load_board(board)
    return measure_elf(path, board, BuildOptions().limits(board), stack)


@pytest.mark.parametrize("board", ["atmega328p", "stm32f7", "hifive1"])
def test_our_own_firmware_measures_as_the_gate_measured_it(board):
    firmware = firmware_of(small_cnn(), board)
    budget = measure(firmware.elf, board).budget
    assert (budget.flash.used, budget.ram.used) == (firmware.flash_bytes, firmware.static_bytes)


@pytest.mark.parametrize("board", ["stm32f7", bare_chip("cortex-m4", "64K", "8K")])
def test_data_counts_twice_and_the_stack_only_if_declared(tmp_path, board):
    found = measure(linked(tmp_path), board)
    assert (found.budget.flash.used, found.budget.ram.used) == (1132, 2100)
    assert "stack is unknown" in found.notes[-1]
    room = found.budget.ram.limit - 2100
    verdicts = [measure(tmp_path / "own.elf", board, room + more).budget.fits for more in (0, 1)]
    assert verdicts == [True, False]


def test_external_memory_is_named_and_not_counted(tmp_path):
    found = measure(linked(tmp_path, extra=1 << 20))
    assert (found.budget.ram.used, found.budget.fits) == (2100, True)
    assert ".extra" in found.notes[0]


def test_small_firmware_that_ends_past_the_flash_does_not_fit(tmp_path):
    assert measure(linked(tmp_path, flash=0x0810_0000 - 1136)).budget.fits
    flash = measure(linked(tmp_path, flash=0x0810_0000 - 1120)).budget.flash
    assert (flash.excess, "12 bytes outside" in flash.reason) == (12, True)


def test_one_full_bank_fails_although_the_others_are_empty(tmp_path):
    bank = load_board("nucleo_h743zi").ram.banks[0]
    for more in 0, 1:
        path = linked(tmp_path, extra=bank.usable + more, at=bank.origin)
        budget = measure(path, "nucleo_h743zi").budget
        assert (budget.ram.excess, budget.banks[bank.name].used) == (more, bank.usable + more)


def test_firmware_for_another_chip_is_refused(tmp_path):
    path = linked(tmp_path)
    with pytest.raises(InputError, match="is for ARM"):
        measure(path, "atmega328p")
    with pytest.raises(InputError, match="nothing in the flash"):
        measure(path, "nrf52840dk")


def test_firmware_for_another_chips_ram_does_not_pass_as_using_none(tmp_path):
    with pytest.raises(InputError, match="nothing in the RAM"):
        measure(linked(tmp_path, ram=0x2400_0000))


def test_a_damaged_file_gives_figures_or_a_clear_error(tmp_path):
    whole, rng, refused = linked(tmp_path).read_bytes(), random.Random(0), 0
    for _ in range(300):
        data = bytearray(whole)
        for _ in range(rng.randrange(1, 6)):
            # The headers are at the two ends.
            data[rng.randrange(-400, 150)] = rng.choice([0, 1, 2, 6, 0xFF, rng.randrange(256)])
        (tmp_path / "bad.elf").write_bytes(data[: rng.choice([None, None, None, 40, -50])])
        try:
            measure(tmp_path / "bad.elf")
        except InputError:
            refused += 1
    assert 0 < refused < 300
