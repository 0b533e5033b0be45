"""A board cannot have more than its chip does, and an unknown one is met with what serves it."""

import re
from pathlib import Path

import pytest

from tests.support.firmware import board_from
from tinykiln.cpus import cpu_named
from tinykiln.errors import InputError
from tinykiln.targets import list_boards, load_board, suggestions
from tinykiln.targets.ports.atmega import Atmega
from tinykiln.tools.tool import run


@pytest.mark.parametrize(
    ("parent", "text", "cause"),
    [
        ("atmega328p", 'port.chip = "atmega168"', r"atmega168: flash.*16.0 KiB; RAM.*1,024 B"),
        ("atmega328p", 'programmer.part = "m168p"', "atmega168p: flash"),
        ("atmega2560", 'programmer.part = "ATmega1280"', "at most 128.0 KiB"),
        ("atmega328p", 'ram.size = "4 KiB"', "at most 2,048 B"),
        ("atmega328p", 'port.chip = "atmega2560"', "from 0x200"),
        ("atmega2560", 'port.chip = "atmega1280"', "at most 128.0 KiB"),
        ("atmega2560", 'port.chip = "atmega9999"', "not the name of an ATmega"),
        ("nrf52840dk", 'flash.size = "2 MiB"', "nRF52840: flash"),
        ("nrf52840dk", 'ram.size = "512 KiB"', "at most 256.0 KiB"),
        ("hifive1", 'ram.size = "64 KiB"', "at most 16.0 KiB"),
        ("nucleo_h743zi", 'ram.size = "1 MiB"', "at most 128.0 KiB"),
        ("nucleo_h743zi", 'memory = [{ name = "AXI SRAM", size = "1 MiB" }]', "at most 512.0 KiB"),
        ("nucleo_f446re", 'ram.size = "384 KiB"', "any STM32F4"),
        ("nucleo_g071rb", 'flash.size = "1 MiB"', "any STM32G0"),
        ("nucleo_g071rb", 'ram.banks = [{ name = "X", origin = 0x60000000, size = 64 }]', "X is"),
        ("stm32f7", 'flash.size = "16 MiB"', "any STM32F7"),
        ("stm32f7", "ram.origin = 0x24000000", "from 0x20000000"),
    ],
)
def test_memory_that_the_chip_lacks_is_refused(tmp_path, parent, text, cause):
    with pytest.raises(InputError, match=cause):
        board_from(tmp_path, f'extends = "{parent}"\n{text}')


@pytest.mark.parametrize(
    ("parent", "text", "flash_kib", "ram_kib"),
    [
        ("atmega328p", 'port.chip = "atmega168pa"\nflash = "16K"\nram = "1K"', 16, 1),
        ("atmega328p", 'port.chip = "atmega1284p"\nflash = "128K"\nram = "16K"', 128, 16),
        ("atmega328p", 'programmer.part = "m328pb"', 32, 2),
        ("atmega328p", 'programmer.part = "lgt8f328p"', 32, 2),
        ("stm32f7", 'flash = "2M"\nram = "512K"', 2048, 512),
        ("nucleo_f446re", 'ram.banks = [{name="CCM", origin=0x10000000, size="64K"}]', 512, 192),
        ("hifive1", 'flash = "16M"', 16384, 16),
    ],
)
def test_a_relative_with_its_own_memories_is_taken(tmp_path, parent, text, flash_kib, ram_kib):
    board = board_from(tmp_path, f'extends = "{parent}"\n{text}')
    assert (board.flash.size, board.ram.usable) == (flash_kib << 10, ram_kib << 10)


def test_the_memories_of_each_atmega_are_those_in_avr_libc():
    specs = Path(run(["avr-gcc", "-print-file-name=device-specs"], failure="no compiler").strip())
    chips = {path.name.removeprefix("specs-") for path in specs.glob("specs-atmega*")}
    # GCC knows this one, but avr-libc 2.0 does not.
    chips.discard("atmega328pb")
    assert len(chips) > 100
    for chip in chips:
        limits = Atmega(chip).chip_memory()
        (ram,) = limits.ram
        source = f"""#include <avr/io.h>
            #if FLASHEND != {limits.flash_bytes - 1} || RAMSTART != {ram[0]} || RAMEND != {ram[-1]}
            #error
            #endif"""
        run(["avr-gcc", f"-mmcu={chip}", "-E", "-"], stdin=source, failure=f"{chip} differs")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("uno", "Did you mean atmega328p"),
        ("Arduino Nano", "Did you mean atmega328p"),
        ("megaatmega2560", "Did you mean atmega2560"),
        ("STM32F746G-DISCO", "Did you mean stm32f7"),
        ("NUCLEO-F446RE", "Did you mean nucleo_f446re"),
        ("nrf52840_dk", "Did you mean nrf52840dk"),
        ("Corstone-300", "Did you mean mps3_an547"),
        ("mps3/corstone300/an547", "Did you mean mps3_an547"),
        ("nucleo_n657x0_q", "--cpu cortex-m55 "),
        ("apollo510", "--cpu cortex-m55 "),
        ("ek_ra8d1", "--cpu cortex-m85 "),
        ("hifiv1", "Did you mean hifive1"),
        ("stm32u5", "--cpu cortex-m33 "),
        ("nucleo_l476rg", "--cpu cortex-m4 "),
        ("STM32F103C8", "--cpu cortex-m3 "),
        ("stm32wba52", "--cpu cortex-m33 "),
        ("stm32h747", "--cpu cortex-m7 "),
        ("stm32f411", '--cpu cortex-m4 .*extends = "nucleo_f446re"'),
        ("uno_r4_wifi", "--cpu cortex-m4 "),
        ("nano33ble", "--cpu cortex-m4 "),
        ("nano_33_iot", "--cpu cortex-m0plus "),
        ("nano_esp32", "--cpu generic "),
        ("esp32-c3", "--cpu rv32imac "),
        ("pico", "--cpu cortex-m0plus "),
        ("rpi_pico2", "--cpu cortex-m33 "),
        ("teensy41", "--cpu cortex-m7 "),
        ("atmega32u4", "--cpu avr "),
        ("Cortex-M4", "--cpu cortex-m4 "),
        ("pico", "--board pio:pico\\."),
        ("uno", "--board pio:uno\\."),
        ("ESP32", "--board pio:esp32dev\\."),
        ("Arduino Nano 33 BLE Sense", "--board pio:nano33ble\\."),
        ("Teensy 4.0", "--board pio:teensy40\\."),
        ("rpi_pico2", "^(?!.*pio:pico)"),
        ("pdp11", "path of a .toml file"),
    ],
)
def test_an_unknown_board_is_met_with_what_serves_it(name, advice):
    with pytest.raises(InputError) as error:
        load_board(name)
    assert re.search(advice, error.value.hint)


def test_all_that_is_ever_suggested_exists():
    cpus = {board.name: board.cpu for board in list_boards()}
    for chips in suggestions._KNOWN:
        cpu = cpu_named(chips.cpu)
        assert not chips.board or cpus[chips.board] is cpu


@pytest.mark.parametrize(
    ("parent", "advice"), [("uno", "atmega328p \\("), ("pico", "cortex-m0plus")]
)
def test_an_unknown_parent_is_met_in_the_same_way(tmp_path, parent, advice):
    with pytest.raises(InputError, match=advice):
        board_from(tmp_path, f'extends = "{parent}"')
