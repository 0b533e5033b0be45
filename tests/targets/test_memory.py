import random

import pytest

from tests.support.firmware import board_from
from tinykiln.errors import InputError
from tinykiln.targets import list_boards, load_board

KIB = 1024
#: As in OpenOCD's flash drivers and the AVR's headers, in KiB.
SECTORS = {
    "stm32f7": [32] * 4 + [128] + [256] * 3,
    "nucleo_f767zi": [32] * 4 + [128] + [256] * 7,
    "nucleo_f446re": [16] * 4 + [64] + [128] * 3,
    "nucleo_h743zi": [128] * 16,
    "nucleo_g071rb": [2] * 64,
    "nucleo_l4r5zi": [8] * 256,
    "nrf52840dk": [4] * 256,
    "hifive1": [64] * 64,
    "atmega328p": [1 / 8] * 256,
    "atmega2560": [1 / 4] * 1024,
}


def sectors_of(flash):
    address = flash.origin
    while address in flash.span:
        yield (sector := flash.sector_at(address))
        address = sector.stop


def test_each_board_has_its_chips_sector_map():
    flashes = {board.name: board.flash for board in list_boards() if board.programmer}
    assert {n: [len(s) / KIB for s in sectors_of(f)] for n, f in flashes.items()} == SECTORS


@pytest.mark.parametrize("seed", range(20))
def test_firmware_may_fill_every_sector_before_a_protected_byte_and_no_more(tmp_path, seed):
    chance = random.Random(seed)
    parent = chance.choice(["stm32f7", "nucleo_f446re", "nrf52840dk", "hifive1"])
    flash = load_board(parent).flash
    first, kept = sorted(
        chance.sample([s for s in sectors_of(flash) if s.start >= flash.start], 2),
        key=lambda sector: sector.start,
    )
    flash = board_from(
        tmp_path,
        f"""extends = "{parent}"
        flash.load_address = {first.start}
        flash.protected = [{{ origin = {chance.choice(kept)}, size = 1 }}]""",
    ).flash
    assert flash.erased(flash.usable) == range(first.start, kept.start)
    assert not flash.endangered(flash.usable)
    assert flash.endangered(flash.usable + 1)


def test_reserved_flash_keeps_its_whole_sector(tmp_path):
    flash = board_from(tmp_path, 'extends = "stm32f7"\nflash.reserved = "4 KiB"').flash
    assert flash.usable == 768 * KIB


@pytest.mark.parametrize(
    ("parent", "text", "cause"),
    [
        ("stm32f7", "flash.load_address = 0x08004000", "inside the sector 0x08000000 to 0x08007f"),
        ("stm32f7", "flash.load_address = 0x8000", "load_address is not within"),
        ("stm32f7", "flash.origin = 0x08008000", "set load_address"),
        ("stm32f7", "flash.protected = [{origin = 0x4000, size = 4}]", "not within the flash"),
        (
            "stm32f7",
            'flash.protected = [{name = "keys", origin = 0x08007000, size = 4}]',
            "would erase the keys",
        ),
        ("stm32f7", "flash = {sectors = [], reserved = 4}", "flash.sectors is needed"),
        ("stm32f7", "flash.sectors = [0]", "cannot be empty"),
        ("stm32f7", "ram.reserved = 4", "multiple of 16"),
        ("stm32f7", 'ram.banks = [{name = "b", origin = 0x20010000, size = 64}]', "overlap"),
        ("stm32f7", 'ram.size = "4096 MiB"', "32-bit"),
        ("hifive1", "flash = {load_address = 0x20000000, protected = []}", "erase the bootloader"),
        ("atmega2560", "flash.load_address = 0x100", "no load_address"),
    ],
)
def test_a_layout_that_would_lose_data_or_cannot_run_is_refused(tmp_path, parent, text, cause):
    with pytest.raises(InputError, match=cause):
        board_from(tmp_path, f'extends = "{parent}"\n{text}')
