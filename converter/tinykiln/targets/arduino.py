"""The tables of a `pio:ID` board, as its file would have them, from PlatformIO's manifest."""

import re

from tinykiln.cpus import AVR, CORTEX_M4, GENERIC, Cpu, cpu_of_chip
from tinykiln.errors import InputError
from tinykiln.targets.manifests import BoardFacts, Manifest, find_manifest
from tinykiln.targets.ports.arduino import ESP32_STATIC_BYTES, RUNTIMES, RuntimeName
from tinykiln.targets.ports.atmega import Atmega
from tinykiln.targets.sizes import KIB
from tinykiln.targets.suggestions import likely_cpu
from tinykiln.targets.tables import Tables

PREFIX = "pio:"

#: The USB-to-serial chips of boards that have no USB id of their own, and of clones.
_BRIDGES = ("10c4:ea60", "1a86:7523", "1a86:55d3", "1a86:55d4", "0403:6001", "0403:6015")
_ESP_USB_SERIAL_JTAG = "303a:1001"
_ST_LINKS = ("0483:374b", "0483:374e", "0483:374f", "0483:3752", "0483:3753", "0483:3754")
_DAPLINK = "0d28:0204"
#: By upload protocol, the ids that a board's port may have besides those in its manifest.
_USUAL_USB_IDS = {
    "arduino": _BRIDGES,
    "wiring": _BRIDGES,
    "urclock": _BRIDGES,
    "serial": _BRIDGES,
    "esptool": (*_BRIDGES, "0403:6010"),
    "stlink": _ST_LINKS,
    "mbed": (*_ST_LINKS, _DAPLINK),
    "cmsis-dap": (_DAPLINK,),
    "jlink": ("1366:0105", "1366:1015", "1366:1051", "1366:1061"),
    "teensy-cli": ("16c0:0483",),
}
_HAS_USB_SERIAL_JTAG = re.compile(r"esp32(s3|c[356]|h2|p4)")
#: The Cortex-M cores whose DWT unit counts cycles.
_HAS_DWT = re.compile(r"cortex-m(3|4f?|7|33|55|85)")
_AVR_CHIP = re.compile(r"atmega|at90|attiny|atxmega|avr\d")
#: The chips that simavr has, and whose `Serial` is their first UART.
_IN_SIMAVR = re.compile(r"atmega(168p?|328p?|644p?|1280|1281|1284p?|2560)")
#: The platforms in which the core that is named `arduino` runs on Mbed OS.
_MBED_PLATFORMS = ("nordicnrf52", "raspberrypi", "ststm32")
#: Some manifests of later ESP32s add external RAM to this, where no variable goes by default.
_ESP32X_RAM_BYTES = 320 * KIB
#: The boards on which RTS goes straight to the reset pin.
_RESET_BY_RTS = ("esp32cam",)
#: Mbed leaves an RP2040 at this clock, though the manifests give the 133 MHz that it is rated for.
_MBED_RP2040_HZ = 125_000_000


def is_platformio(name: str) -> bool:
    return name.lower().startswith(PREFIX)


def platformio_tables(name: str) -> Tables:
    manifest = find_manifest(name[len(PREFIX) :].strip())
    facts = manifest.read()
    chip = facts.build.mcu.lower()
    cpu = _cpu(facts)
    runtime = _runtime(manifest, facts, cpu)
    _check(manifest, facts)

    protocol = _protocol(facts)
    counts_cycles = chip.startswith("esp") or bool(_HAS_DWT.fullmatch(facts.build.cpu or cpu.name))
    # A board with native USB is sent to its bootloader by the touch, and any other AVR by DTR.
    resets_on_opening = cpu is AVR and not facts.upload.use_1200bps_touch
    tables: Tables = {
        "name": PREFIX + manifest.id,
        "description": facts.name,
        "core": cpu.name,
        "clock_hz": clock_hz(facts),
        "flash": facts.upload.maximum_size,
        "ram": _ram_bytes(facts, runtime),
        "port": {
            "family": "arduino",
            "id": manifest.id,
            "chip": chip,
            "runtime_name": runtime,
            "has_counter": counts_cycles,
            "defines": _defines(facts),
        },
        "serial": {
            "usb": _usb_ids(facts, protocol),
            "quiet_seconds": Atmega.quiet_seconds if resets_on_opening else 0,
            "release_lines": manifest.id in _RESET_BY_RTS,
        },
        "programmer": {"tool": "platformio", "probe": "uploader", "protocol": protocol},
    }
    if _IN_SIMAVR.fullmatch(chip):
        tables["emulator"] = {"tool": "simavr"}
    return tables


def clock_hz(facts: BoardFacts) -> int:
    """A manifest writes it as C does, such as `16000000L`. It is 0 if there is none."""
    if facts.build.mcu.lower() == "rp2040" and facts.build.core == "arduino":
        return _MBED_RP2040_HZ
    digits = re.match(r"\d+", str(facts.build.f_cpu))
    return int(digits[0]) if digits else 0


def _check(manifest: Manifest, facts: BoardFacts) -> None:
    name = PREFIX + manifest.id
    elsewhere = "Use `export` with --cpu, build it yourself, and gate that with `check --elf`."
    if "arduino" not in facts.frameworks:
        raise InputError(
            f"{name} has no Arduino framework, on which our runner is built",
            evidence=[f"its frameworks: {', '.join(facts.frameworks) or 'none'}"],
            hint=elsewhere,
        )
    if manifest.platform.name == "atmelavr" and facts.build.mcu.lower().startswith("attiny"):
        raise InputError(f"{name} has no instruction to multiply, which the AVR kernels need")
    figures = {
        "build.f_cpu": clock_hz(facts),
        "upload.maximum_size": facts.upload.maximum_size,
        "upload.maximum_ram_size": facts.upload.maximum_ram_size,
    }
    if missing := [key for key, figure in figures.items() if figure <= 0]:
        raise InputError(
            f"the manifest of {name} has no {' or '.join(missing)}",
            evidence=[str(manifest.path)],
            hint=elsewhere,
        )


def _flags(facts: BoardFacts) -> str:
    flags = facts.build.extra_flags
    return flags if isinstance(flags, str) else " ".join(flags)


def _cpu(facts: BoardFacts) -> Cpu:
    """Any CPU that is not known gets portable C."""
    if _AVR_CHIP.match(facts.build.mcu.lower()):
        return AVR
    cpu = cpu_of_chip(facts.build.cpu)
    if cpu is GENERIC:
        cpu = likely_cpu(facts.build.mcu)
    # Helium is off unless the FPU is on, and the Cortex-M4's kernels run either way.
    if cpu.has_helium and not re.search(r"-mfloat-abi=(hard|softfp)", _flags(facts)):
        return CORTEX_M4
    return cpu


def _runtime(manifest: Manifest, facts: BoardFacts, cpu: Cpu) -> RuntimeName:
    chip = facts.build.mcu.lower()
    if cpu is AVR:
        return "avr"
    if chip == "esp8266":
        return "esp8266"
    if chip.startswith("esp32"):
        return "esp32" if chip == "esp32" else "esp32x"
    if facts.build.core == "teensy4":
        return "teensy4"
    if facts.build.bsp.name == "adafruit":
        return "nrf52"
    if facts.build.core == "arduino" and manifest.platform.name in _MBED_PLATFORMS:
        return "mbed"
    return "plain"


def _ram_bytes(facts: BoardFacts, runtime: RuntimeName) -> int:
    """The linker script may lower this further, once firmware has been linked."""
    stated = facts.upload.maximum_ram_size
    if runtime == "esp32":
        return min(stated, ESP32_STATIC_BYTES + RUNTIMES[runtime].thread_stack)
    if runtime == "esp32x":
        return min(stated, _ESP32X_RAM_BYTES)
    return stated


def _protocol(facts: BoardFacts) -> str | None:
    protocol = facts.upload.protocol
    if protocol == "teensy-gui":
        # That one opens a window, and returns before the upload has ended.
        return "teensy-cli"
    if not protocol and facts.build.mcu.lower().startswith("esp"):
        # Espressif's platforms fill this in as they load a manifest.
        return "esptool"
    return protocol or None


def _defines(facts: BoardFacts) -> list[str]:
    """Makes a later ESP32 start its own USB port, so that either socket of a board will serve."""
    flags = _flags(facts)
    if not _HAS_USB_SERIAL_JTAG.fullmatch(facts.build.mcu.lower()):
        return []
    if "ARDUINO_USB_CDC_ON_BOOT" in flags:
        return []
    wanted = ("ARDUINO_USB_CDC_ON_BOOT", "ARDUINO_USB_MODE")
    return [f"{macro}=1" for macro in wanted if macro not in flags]


def _usb_ids(facts: BoardFacts, protocol: str | None) -> list[str]:
    ids = []
    for pair in facts.build.hwids:
        halves = [half.lower().removeprefix("0x").zfill(4) for half in pair]
        if all(re.fullmatch(r"[0-9a-f]{4}", half) for half in halves):
            ids.append(":".join(halves))
    ids += _USUAL_USB_IDS.get(protocol or "", ())
    if _HAS_USB_SERIAL_JTAG.fullmatch(facts.build.mcu.lower()):
        ids.append(_ESP_USB_SERIAL_JTAG)
    return list(dict.fromkeys(ids))
