"""What to tell someone who names a board or chip that is not built in."""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

from tinykiln.cpus import cpu_named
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
#: How alike two names must be for one to be taken as a slip in typing the other.
_LIKENESS = 0.75


def suggest_board(name: str, boards: Sequence[Board]) -> str:
    """The hint for an unknown `--board`."""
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
        hint += f' To flash it, write a board file that starts: extends = "{chips.board}"'
    return hint


def suggest_parent(name: str, boards: Sequence[Board]) -> str:
    """The advice for a board file that extends an unknown board."""
    chips = _chips_named(name)
    if chips is not None and not chips.board:
        return f'For `check` and `export`, give only core = "{chips.cpu}", flash and ram.'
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
        squeezed = re.sub(r"[^a-z0-9]", "", name.lower())
        return next((chips for chips in _KNOWN if re.search(chips.pattern, squeezed)), None)
    return _Chips(pattern="", cpu=name.lower())
