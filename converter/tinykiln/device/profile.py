"""Time, RAM and flash by layer."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

from tinykiln.engines import TflmLibrary
from tinykiln.errors import InputError
from tinykiln.linking import Firmware
from tinykiln.linking.pace import PushTime


@dataclass(frozen=True)
class LayerProfile:
    name: str
    cycles: int
    #: The arena in use while it runs, and the size of its constants.
    ram_bytes: int
    flash_bytes: int
    external_flash_bytes: int = 0


@dataclass(frozen=True)
class Profile:
    layers: tuple[LayerProfile, ...]
    clock_hz: int
    #: Whether the cycles are the device's own count. If not, they are the compiler's estimate.
    measured: bool
    #: What stood in for the board, or None for a real one.
    emulator: str | None
    #: None unless the input is a window. The cycles of its pushed steps are for one row.
    push: PushTime | None = None
    #: Whether the measured cycles are microseconds times the clock, for want of a counter.
    from_micros: bool = False

    @classmethod
    def of(cls, firmware: Firmware, counted: Sequence[int], emulator: str | None) -> Self:
        """Takes the cycles that a device `counted` for each step, or else the estimates.

        Firmware without hooks counts none, and firmware without a counter counts zeros.
        """
        steps = firmware.library.steps
        measured = any(counted)
        if not measured and isinstance(firmware.library, TflmLibrary):
            raise InputError(
                "nothing here counts cycles, and the tflm engine has no estimate of them",
                hint="Profile a real board, or use --engine aot.",
            )
        step_cycles = counted if measured else [step.cycles for step in steps]
        layers = tuple(
            LayerProfile(step.name, cycles, step.ram_bytes, step.flash_bytes, step.external_bytes)
            for step, cycles in zip(steps, step_cycles, strict=True)
        )
        push = PushTime.of(firmware.library)
        if push and measured:
            push = replace(push, row_cycles=sum(counted[: push.steps]))
        board = firmware.board
        from_micros = measured and board.port.times_by_micros
        return cls(layers, board.clock_hz, measured, emulator, push, from_micros)

    @property
    def pushed_layers(self) -> tuple[LayerProfile, ...]:
        return self.layers[: self.push.steps] if self.push else ()

    @property
    def invoked_layers(self) -> tuple[LayerProfile, ...]:
        return self.layers[len(self.pushed_layers) :]

    @property
    def cycles(self) -> int:
        """Those of one invoke."""
        return sum(layer.cycles for layer in self.invoked_layers)

    @property
    def pace(self) -> tuple[str, ...]:
        """Sentences on what a pushed row takes, and on whether the board keeps up."""
        if self.push is None:
            return ()
        return self.push.sentences(self.cycles, self.clock_hz, measured=self.measured)

    def as_dict(self) -> dict[str, object]:
        """An estimate never goes under the name of a measurement."""

        def time(cycles: int) -> dict[str, int | None]:
            if self.measured:
                return {"cycles": cycles, "estimated_cycles": None}
            return {"cycles": None, "estimated_cycles": cycles}

        fields: dict[str, object] = {
            **time(self.cycles),
            "measured": self.measured,
            "cycles_from_micros": self.from_micros,
            "clock_hz": self.clock_hz,
            "emulated": self.emulator is not None,
            "emulator": self.emulator,
            "layers": [asdict(layer) | time(layer.cycles) for layer in self.layers],
        }
        if self.push:
            pace = self.push.as_dict(self.cycles, self.clock_hz)
            fields["push"] = pace | {"layers": self.push.steps}
        return fields
