"""Any chip that has an Arduino core. PlatformIO builds its firmware, so we need no port of it."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from tinykiln.cpus import CPUS
from tinykiln.targets.ports.base import Port
from tinykiln.targets.sizes import KIB

#: The ids of boards and platforms. Nothing that matches means anything more in `platformio.ini`.
PLATFORMIO_ID = r"\A[A-Za-z0-9][A-Za-z0-9_.-]{0,99}\Z"
_DEFINE = r"\A[A-Za-z_][A-Za-z0-9_]*(=[A-Za-z0-9_]+)?\Z"
#: Opening a port at this rate tells a board with native USB to start its bootloader.
_TOUCH_BAUD = 1200


@dataclass(frozen=True, kw_only=True)
class ArduinoRuntime:
    """What a kind of Arduino core does with memory, beyond what its ELF file shows."""

    #: The stack to allow for the core, its interrupts and the runner, besides the model's.
    core_stack: int = 1 * KIB
    #: What to allow for the core's heap, and for any other stacks that it keeps in free RAM.
    heap: int = 1 * KIB
    #: The stack of the thread that runs the sketch, or 0 if the sketch has all free RAM for one.
    thread_stack: int = 0
    #: The most that lies on it above the sketch's own frames. Painting must stop short by this.
    thread_entry: int = 512
    #: Whether a sketch can ask for more of it, and its symbol if it lies among the variables.
    stack_can_grow: bool = False
    stack_symbol: str = ""
    #: Whether it comes out of RAM that variables could not have used.
    stack_is_elsewhere: bool = False
    #: The names of the sections that are in RAM, where their flags and addresses do not tell.
    ram_sections: str = ""
    #: Whether the image is padded, so that it is larger than its sections.
    pads_image: bool = False
    #: The section for constants, if the core would otherwise copy them to RAM.
    weights_section: str = ""
    #: A sentence for every report.
    remark: str = ""


#: An ESP32's linker script gives variables 0x2C200 bytes, less 0xDB5C for Bluetooth.
ESP32_STATIC_BYTES = 124_580
#: An ESP32's task keeps its coprocessors' registers and its thread-local variables on its stack.
_ESP32_THREAD_ENTRY = 1536
_ESP32_RAM_SECTIONS = r"\.dram0\..*|\.noinit"

RuntimeName = Literal["plain", "avr", "mbed", "nrf52", "teensy4", "esp32", "esp32x", "esp8266"]
RUNTIMES: dict[RuntimeName, ArduinoRuntime] = {
    "plain": ArduinoRuntime(),
    "avr": ArduinoRuntime(core_stack=160, heap=0),
    # Interrupts have 1 KiB of stack to themselves, and USB takes a thread from the heap.
    "mbed": ArduinoRuntime(heap=4 * KIB, thread_stack=32 * KIB, stack_symbol="_main_stack"),
    # Adafruit's core runs on FreeRTOS, with further tasks for callbacks and for USB.
    "nrf52": ArduinoRuntime(heap=8 * KIB, thread_stack=4 * KIB),
    "teensy4": ArduinoRuntime(
        heap=0,
        ram_sections=r"\.(data|bss|text\.itcm)",
        weights_section=".progmem",
        remark="Its RAM is the tightly coupled 512 KiB, less the blocks of 32 KiB that hold code.",
    ),
    "esp32": ArduinoRuntime(
        core_stack=2 * KIB,
        heap=0,
        thread_stack=8 * KIB,
        thread_entry=_ESP32_THREAD_ENTRY,
        stack_can_grow=True,
        stack_is_elsewhere=True,
        ram_sections=_ESP32_RAM_SECTIONS,
        pads_image=True,
        remark=f"An ESP32 has only {ESP32_STATIC_BYTES:,} bytes for the arena and variables. "
        "The rest of its RAM is heap, from which the stack comes.",
    ),
    # The later ESP32s, whose heap is what the variables leave.
    "esp32x": ArduinoRuntime(
        core_stack=2 * KIB,
        heap=24 * KIB,
        thread_stack=8 * KIB,
        thread_entry=_ESP32_THREAD_ENTRY,
        stack_can_grow=True,
        ram_sections=_ESP32_RAM_SECTIONS,
        pads_image=True,
    ),
    "esp8266": ArduinoRuntime(
        heap=4 * KIB,
        thread_stack=4 * KIB,
        ram_sections=r"\.(data|rodata|bss|noinit)",
        pads_image=True,
        remark="An ESP8266 cannot read single bytes of flash, so the weights are among its "
        "variables.",
    ),
}


class Arduino(Port, frozen=True):
    architecture = None
    cores = CPUS
    sources = ()
    caches = "interrupts included"
    may_change_port = True

    #: What PlatformIO calls the board, and its chip.
    id: Annotated[str, Meta(pattern=PLATFORMIO_ID)]
    chip: str
    runtime_name: RuntimeName = "plain"
    #: Whether the CPU counts its cycles. If not, the sketch has only `micros()`.
    has_counter: bool = False
    #: Macros for the whole build, each as NAME or NAME=VALUE.
    defines: tuple[Annotated[str, Meta(pattern=_DEFINE)], ...] = ()

    @property
    def runtime(self) -> ArduinoRuntime:
        return RUNTIMES[self.runtime_name]

    @property
    def chip_name(self) -> str:
        return self.chip

    @property
    def times_by_micros(self) -> bool:
        return not self.has_counter

    def settings(self, clock_hz: int, baud: int) -> dict[str, int]:
        if baud == _TOUCH_BAUD:
            raise ValueError(f"{baud} baud would send a board with native USB to its bootloader")
        return {
            "BAUD": baud,
            "KILOHERTZ": max(round(clock_hz / 1000), 1),
            "HAS_COUNTER": int(self.has_counter),
        }
