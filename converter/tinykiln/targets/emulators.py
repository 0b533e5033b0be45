"""The `[emulator]` table of a board file. `device/emulators/` has a module for each `tool`."""

from typing import ClassVar

from tinykiln.targets.tables import Table


class EmulatorSettings(Table, frozen=True, tag_field="tool"):
    #: The values of `port.family` whose firmware the tool can run.
    families: ClassVar[tuple[str, ...]]

    @property
    def tool(self) -> str:
        return str(self.__struct_config__.tag)


class RenodeSettings(EmulatorSettings, frozen=True, tag="renode"):
    # Each has its description in `templates/firmware/renode/`.
    families = ("fe310", "nrf52840", "stm32f4", "stm32f7", "stm32g0", "stm32h743", "stm32l4r")


class QemuSettings(EmulatorSettings, frozen=True, tag="qemu"):
    families = ("an547",)


class SimavrSettings(EmulatorSettings, frozen=True, tag="simavr"):
    families = ("arduino", "atmega")


class ProcessSettings(EmulatorSettings, frozen=True, tag="process"):
    families = ("native",)


AnyEmulator = RenodeSettings | QemuSettings | SimavrSettings | ProcessSettings
