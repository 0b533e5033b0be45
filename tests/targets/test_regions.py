"""The list of regions, and the forms in which files written for earlier versions give it."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.firmware import board_from
from tinykiln.device import emulator_for
from tinykiln.errors import InputError
from tinykiln.targets import load_board

KIB = 1024
#: Whole board files with `[flash]`, `[ram]` and `banks`, and with no `[emulator]`.
FORMER = sorted(Path(__file__).with_name("former").glob("*.toml"))


def layout(board):
    return [(each.kind, each.name, each.origin, each.size // KIB) for each in board.memories]


@pytest.mark.parametrize("path", FORMER, ids=lambda path: path.stem)
def test_a_file_in_the_former_layout_is_the_same_board(path):
    assert load_board(path) == replace(load_board(path.stem), prices=None)


@pytest.mark.parametrize(
    ("text", "ram"),
    [
        ('ram = "64 KiB"', [("DTCM", 64), ("AXI SRAM", 512), ("SRAM1-3", 288), ("SRAM4", 64)]),
        ('ram = { name = "fast", banks = [] }', [("fast", 128)]),
        (
            'ram.banks = [{ name = "D1", origin = 0x24000000, size = 65536 }]',
            [("DTCM", 128), ("D1", 64)],
        ),
        (
            'memory = [{ name = "AXI SRAM", size = "256 KiB" }]',
            [("DTCM", 128), ("AXI SRAM", 256), ("SRAM1-3", 288), ("SRAM4", 64)],
        ),
        (
            'ram.banks = []\nmemory = [{name="X", kind="RAM", origin=0xD0000000, size="8M"}]',
            [("DTCM", 128), ("X", 8192)],
        ),
    ],
)
def test_a_file_changes_only_the_regions_that_it_names(tmp_path, text, ram):
    board = board_from(tmp_path, f'extends = "nucleo_h743zi"\n{text}')
    assert [(bank.name, bank.size // KIB) for bank in board.ram.all_banks] == ram
    assert board.flash == load_board("nucleo_h743zi").flash


@pytest.mark.parametrize(
    "memories",
    [
        'flash = "256 KiB"\nram = 65536',
        'flash.size = "256 KiB"\nram.size = "64 KiB"',
        'memory = [{ kind = "flash", size = "256 KiB" },{ kind = "ram", size = "64 KiB" }]',
    ],
)
def test_each_way_to_give_the_memories_of_any_chip_means_the_same(tmp_path, memories):
    board = board_from(tmp_path, f'core = "cortex-m4"\n{memories}')
    assert set(layout(board)) == {("flash", "flash", 0, 256), ("ram", "RAM", 0x2000_0000, 64)}


def test_a_region_that_is_named_again_keeps_what_its_parent_protects(tmp_path):
    text = 'memory = [{ name = "flash", protected = [{ origin = 0x20100000, size = 4 }] }]'
    flash = board_from(tmp_path, f'extends = "hifive1"\n{text}').flash
    assert [kept.origin for kept in flash.protected] == [0x2000_0000, 0x2010_0000]


def test_another_family_brings_its_own_emulator(tmp_path):
    text = """extends = "host"
        core = "avr"
        clock_hz = 16_000_000
        flash = "32 KiB"
        ram = { origin = 0x100, size = "2 KiB" }
        port = { family = "atmega", chip = "atmega328p" }"""
    assert emulator_for(board_from(tmp_path, text)).name == "simavr"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('emulator.tool = "simavr"', "simavr cannot run the stm32f7 family"),
        ('emulator.tool = "wokwi"', "emulator.tool"),
        ('memory = [{ name = "X", size = 64 }]', r'`kind`.*memory\."X"'),
        ('memory = [{ name = "X", kind = "eeprom", size = 64 }]', r'memory\."X"\.kind'),
        ('memory = [{ name = "X", kind = "flash", size = 64 }]', "one region of flash, not 2"),
        ('memory = [{ name = "RAM", sise = 64 }]', "did you mean `size`"),
        ('memory = [{ name = "RAM", size = 64 }, { name = "RAM", size = 32 }]', "RAM"),
        ("memory.size = 64", r"\[\[memory\]\]"),
        ("memories = []", "did you mean `memory`"),
        ("ram.banks = 3", "ram.banks"),
        ("ram.sectors = [4]", r"unknown key `sectors` in \[ram\]"),
        ('serial.usb = ["0483"]', "not of the right form - at `serial.usb"),
        ("flash = true", "flash.size"),
    ],
)
def test_a_fault_in_a_region_or_the_emulator_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        board_from(tmp_path, f'extends = "stm32f7"\n{text}')
