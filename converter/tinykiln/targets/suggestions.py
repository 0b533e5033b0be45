"""What to tell someone who names a board or chip that is not built in."""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

from tinykiln.cpus import GENERIC, Cpu, cpu_named
from tinykiln.targets.board import Board


class _Chips(NamedTuple):
    #: Found in the names of these chips and their boards, once those are only lower-case letters
    #: and digits.
    pattern: str
    #: The value of `--cpu` that serves them.
    cpu: str
    #: The built-in board that is this very chip, or that a file can extend to describe it.
    board: str = ""
    is_that_board: bool = False


#: The first match counts, so the particular comes before the general.
_KNOWN = (
    # Built-in boards, by their chips.
    _Chips(r"f746|^(stm32)?f7disco", "cortex-m7", "stm32f7", is_that_board=True),
    _Chips(r"f767", "cortex-m7", "nucleo_f767zi", is_that_board=True),
    _Chips(r"h743", "cortex-m7", "nucleo_h743zi", is_that_board=True),
    _Chips(r"f446", "cortex-m4", "nucleo_f446re", is_that_board=True),
    _Chips(r"l4r5", "cortex-m4", "nucleo_l4r5zi", is_that_board=True),
    _Chips(r"g071", "cortex-m0plus", "nucleo_g071rb", is_that_board=True),
    _Chips(r"^nrf52840$|nrf52840dk|pca10056", "cortex-m4", "nrf52840dk", is_that_board=True),
    _Chips(r"an547|corstone300|sse300|^mps3$", "cortex-m55", "mps3_an547", is_that_board=True),
    _Chips(r"hifive1|fe310", "rv32imac", "hifive1", is_that_board=True),
    _Chips(r"^(arduino)?mega$|2560", "avr", "atmega2560", is_that_board=True),
    _Chips(r"^(arduino)?(uno(r3|rev3)?|nano)$|mega328p?$", "avr", "atmega328p", is_that_board=True),
    _Chips(r"^(native|linux|pc|desktop|x86|x8664)$", "generic", "host", is_that_board=True),
    # Chips with Helium from Arm, Alif, Ambiq, Himax, Infineon and Nuvoton.
    _Chips(r"an552|alif|apollo5|hx6538|openmv(n6|ae3)|wiseeye2|psocedge|m55m1", "cortex-m55"),
    # Espressif's RISC-V and Xtensa chips. The C2 and C3 lack only atomics, which we never use.
    _Chips(r"esp32(c\d|h\d|p4)", "rv32imac"),
    _Chips(r"esp32|esp8266|nodemcu|m5st|xtensa", "generic"),
    # ST, by series.
    _Chips(r"(stm32|nucleo|disco)f4|blackpill", "cortex-m4", "nucleo_f446re"),
    _Chips(r"(stm32|nucleo|disco)f7", "cortex-m7", "stm32f7"),
    _Chips(r"(stm32|nucleo|disco)l4[rs]", "cortex-m4", "nucleo_l4r5zi"),
    _Chips(r"(stm32|nucleo|disco)g0", "cortex-m0plus", "nucleo_g071rb"),
    _Chips(r"(stm32|nucleo|disco)h7(42|50|53)", "cortex-m7", "nucleo_h743zi"),
    _Chips(r"(stm32|nucleo|disco)h7|portentah7|niclavision|giga|openmv", "cortex-m7"),
    _Chips(r"(stm32|nucleo|disco)(c0|f0|l0|u0|wb0|wl3)", "cortex-m0plus"),
    _Chips(r"(stm32|nucleo|disco)(f1|f2|l1)|bluepill", "cortex-m3"),
    _Chips(r"(stm32|nucleo|disco)(h5|l5|u3|u5|wba)", "cortex-m33"),
    _Chips(r"(stm32|nucleo|disco)(f3|g4|l4|wb|wl)", "cortex-m4"),
    _Chips(r"(stm32|nucleo|disco)n6", "cortex-m55"),
    # Nordic, and the boards built on its chips.
    _Chips(r"nrf52840|nano33ble|nano33sense|xiaoble", "cortex-m4", "nrf52840dk"),
    _Chips(r"nrf51|microbitv?1", "cortex-m0"),
    _Chips(r"nrf52|microbit|thingy52|niclasense", "cortex-m4"),
    _Chips(r"nrf(53|54|91)|thingy(53|91)", "cortex-m33"),
    # Raspberry Pi.
    _Chips(r"rp235|pico2", "cortex-m33"),
    _Chips(r"rp2040|pico", "cortex-m0plus"),
    # NXP, Microchip, Renesas, Silicon Labs, Ambiq, Analog Devices, Infineon, Sony, TI and WCH.
    _Chips(r"teensy4|imxrt1|same70|samv7", "cortex-m7"),
    _Chips(r"teensylc|samd[12]|saml21|mkr|nano33iot|^(arduino)?zero$|featherm0", "cortex-m0plus"),
    _Chips(r"^(arduino)?due$|sam3|lpc17", "cortex-m3"),
    _Chips(r"teensy3|sam[de]5|sam4|wioterminal|(feather|metro|itsybitsy)m4", "cortex-m4"),
    _Chips(r"unor4|nanor4|ra4m1|k64f|apollo[34]|max78|psoc6|spresense|tm4c|msp432", "cortex-m4"),
    _Chips(r"lpc55|mcxn|ra6m[45]|portentac33|efr32[bfm]g2|nanomatter", "cortex-m33"),
    _Chips(r"ra8|an555|corstone3(10|15|20)", "cortex-m85"),
    _Chips(r"ch32v[123]|gd32v|riscv|rv32", "rv32imac"),
    _Chips(r"atmega|attiny|leonardo|promi(ni|cro)|nanoevery|^(arduino)?micro$", "avr"),
)


class _Popular(NamedTuple):
    """A board of PlatformIO's, and a pattern like that of `_Chips` for what people call it."""

    pattern: str
    id: str
    platform: str


_POPULAR = (
    _Popular(r"^(arduino)?uno(r3|rev3)?$", "uno", "atmelavr"),
    _Popular(r"^(arduino)?nano$", "nanoatmega328new", "atmelavr"),
    _Popular(r"^(arduino)?mega(2560)?$", "megaatmega2560", "atmelavr"),
    _Popular(r"leonardo", "leonardo", "atmelavr"),
    _Popular(r"^(arduino)?micro$", "micro", "atmelavr"),
    _Popular(r"nanoesp32", "arduino_nano_esp32", "espressif32"),
    _Popular(r"xiaoesp32c3", "seeed_xiao_esp32c3", "espressif32"),
    _Popular(r"xiaoesp32s3", "seeed_xiao_esp32s3", "espressif32"),
    _Popular(r"esp32cam", "esp32cam", "espressif32"),
    _Popular(r"esp32c3", "esp32-c3-devkitm-1", "espressif32"),
    _Popular(r"esp32s2", "esp32-s2-saola-1", "espressif32"),
    _Popular(r"esp32s3", "esp32-s3-devkitc-1", "espressif32"),
    _Popular(r"^esp32($|dev|wroom)", "esp32dev", "espressif32"),
    _Popular(r"esp8266|^nodemcu(v\d)?$", "nodemcuv2", "espressif8266"),
    _Popular(r"nanorp2040", "nanorp2040connect", "raspberrypi"),
    _Popular(r"^(rpi|raspberrypi|pi)?picow?$|^rp2040$", "pico", "raspberrypi"),
    _Popular(r"nano33(ble|sense)", "nano33ble", "nordicnrf52"),
    _Popular(r"feathernrf52840", "adafruit_feather_nrf52840", "nordicnrf52"),
    _Popular(r"nano33iot", "nano_33_iot", "atmelsam"),
    _Popular(r"featherm4", "adafruit_feather_m4", "atmelsam"),
    _Popular(r"wioterminal", "seeed_wio_terminal", "atmelsam"),
    _Popular(r"^(arduino)?due$", "due", "atmelsam"),
    _Popular(r"teensy40", "teensy40", "teensy"),
    _Popular(r"^teensy(41?)?$", "teensy41", "teensy"),
    _Popular(r"blackpill", "blackpill_f411ce", "ststm32"),
    _Popular(r"bluepill", "bluepill_f103c8", "ststm32"),
    _Popular(r"portentah7", "portenta_h7_m7", "ststm32"),
)
#: The platform of each of those ids, which is thus known without PlatformIO's registry.
POPULAR_PLATFORMS = {board.id: board.platform for board in _POPULAR}
#: How alike two names must be for one to be taken as a slip in typing the other.
_LIKENESS = 0.75


def likely_cpu(chip: str) -> Cpu:
    """The CPU of a chip, by its name. One that is not known gets portable C."""
    chips = _chips_named(chip)
    return cpu_named(chips.cpu) if chips else GENERIC


def suggest_board(name: str, boards: Sequence[Board], platformio_id: str | None = None) -> str:
    """The hint for an unknown `--board`. It may be the id of a board that PlatformIO has."""
    hint = _without_platformio(name, boards)
    if platformio_id := platformio_id or _popular_id(name):
        return f"Through PlatformIO it is --board pio:{platformio_id}. {hint}"
    chips = _chips_named(name)
    if chips is not None and chips.is_that_board:
        return hint
    return f"{hint} Any Arduino board of PlatformIO's is pio:ID, and `pio boards` lists the ids."


def _popular_id(name: str) -> str | None:
    for board in _POPULAR:
        if name.lower() == board.id or re.search(board.pattern, _squeezed(name)):
            return board.id
    return None


def _squeezed(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _without_platformio(name: str, boards: Sequence[Board]) -> str:
    chips = _chips_named(name)
    if chips is None or chips.is_that_board:
        return _did_you_mean(name, chips, boards) or (
            "Name one, or give the path of a .toml file. For `check` and `export`, any chip is "
            "--cpu CORE with --max-flash and --max-ram."
        )
    hint = (
        f"For `check` and `export`, use --cpu {chips.cpu} with its --max-flash and --max-ram "
        "in place of --board."
    )
    if chips.board:
        hint += f' To flash it, write a board file that starts with extends = "{chips.board}".'
    return hint


def suggest_parent(name: str, boards: Sequence[Board]) -> str:
    """The advice for a board file that extends an unknown board."""
    chips = _chips_named(name)
    if chips is not None and not chips.board:
        advice = f'For `check` and `export`, give only core = "{chips.cpu}", flash and ram.'
        platformio_id = _popular_id(name)
        return f'Extend "pio:{platformio_id}". {advice}' if platformio_id else advice
    return _did_you_mean(name, chips, boards)


def _did_you_mean(name: str, chips: _Chips | None, boards: Sequence[Board]) -> str:
    descriptions = {board.name: board.description for board in boards}
    if chips is not None:
        guesses = [chips.board]
    else:
        guesses = difflib.get_close_matches(name.lower(), descriptions, n=1, cutoff=_LIKENESS)
    if not guesses:
        return ""
    return f"Did you mean {guesses[0]} ({descriptions[guesses[0]]})?"


def _chips_named(name: str) -> _Chips | None:
    try:
        cpu_named(name)
    except ValueError:
        squeezed = _squeezed(name)
        return next((chips for chips in _KNOWN if re.search(chips.pattern, squeezed)), None)
    return _Chips(pattern="", cpu=name.lower())
