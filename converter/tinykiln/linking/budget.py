"""The gate's figures: what is used, and what is allowed."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from tinykiln.engines.library import is_packed
from tinykiln.linking.overruns import OverBudgetError, WholeTensors
from tinykiln.linking.pace import PushTime, milliseconds_text
from tinykiln.targets import ExternalFlash, describe_span


@dataclass(frozen=True)
class Limits:
    """The most flash and RAM, in bytes, and the most cycles. None is no limit."""

    flash: int | None
    ram: int | None
    #: What was taken off the two above, for the user's application.
    reserved_flash: int = 0
    reserved_ram: int = 0
    cycles: int | None = None
    #: What weights may take of the board's external flash: nothing, unless it was asked for.
    external_flash: int = 0


@dataclass(frozen=True)
class Usage:
    """The use of one memory, in bytes."""

    limit: int | None
    #: Bytes by what they are for.
    parts: Mapping[str, int]
    #: What was taken off the limit, for the user's application.
    reserved: int = 0
    #: Why the limit is less than the size of the memory suggests.
    reason: str = field(default="", kw_only=True)

    @property
    def used(self) -> int:
        return sum(self.parts.values())

    @property
    def excess(self) -> int:
        return 0 if self.limit is None else max(0, self.used - self.limit)

    def allows(self, more: int) -> bool:
        """Whether this many more bytes would still be within the limit."""
        return self.limit is None or self.used + more <= self.limit

    def as_dict(self) -> dict[str, int | None]:
        return {"used": self.used, "limit": self.limit, "reserved": self.reserved, **self.parts}


@dataclass(frozen=True)
class Time:
    """The cycles of one invoke, with those of all that is pushed since the one before.

    They are the plan's estimate, unless a device has `measured` them.
    """

    cycles: int | None = None
    limit: int | None = None
    measured: bool = False
    #: That of the board. A CPU by itself has none.
    clock_hz: int | None = None
    #: None unless the input is a window, whose rows take time outside the invoke.
    push: PushTime | None = None
    #: Whether the measured cycles are microseconds times the clock, for want of a counter.
    from_micros: bool = False

    @classmethod
    def of(cls, invoke_cycles: int | None, limit: int | None, push: PushTime | None) -> Self:
        if invoke_cycles is None or push is None:
            return cls(invoke_cycles, limit, push=push)
        return cls(invoke_cycles + push.cycles_between_invokes, limit, push=push)

    def as_measured(self, invoke_cycles: int | None, row_cycles: int | None) -> Self:
        """With a device's counts in place of the estimates, if it has any."""
        if invoke_cycles is None:
            return self
        push = self.push
        if push and row_cycles is not None:
            push = replace(push, row_cycles=row_cycles)
        counted = self.of(invoke_cycles, self.limit, push)
        return replace(counted, measured=True, clock_hz=self.clock_hz, from_micros=self.from_micros)

    @property
    def invoke_cycles(self) -> int | None:
        if self.cycles is None or self.push is None:
            return self.cycles
        return self.cycles - self.push.cycles_between_invokes

    @property
    def subject(self) -> str:
        """What the cycles are those of, in words."""
        if self.push is None:
            return "invoke"
        stride = self.push.stride
        return f"an invoke with its {f'{stride:,} rows' if stride > 1 else 'row'}"

    @property
    def milliseconds(self) -> float | None:
        if self.cycles is None or self.clock_hz is None:
            return None
        return 1000 * self.cycles / self.clock_hz

    @property
    def duration(self) -> str:
        """Such as `8.26 ms at 216 MHz`, or nothing if that is not known."""
        milliseconds = self.milliseconds
        if milliseconds is None or self.clock_hz is None:
            return ""
        return f"{milliseconds_text(milliseconds)} at {self.clock_hz / 1e6:g} MHz"

    @property
    def pace(self) -> tuple[str, ...]:
        """Sentences on what a pushed row takes, and on whether the board keeps up."""
        if self.push is None:
            return ()
        return self.push.sentences(self.invoke_cycles, self.clock_hz, measured=self.measured)

    def as_dict(self) -> dict[str, object]:
        fields: dict[str, object] = {
            "cycles": self.cycles,
            "milliseconds": self.milliseconds,
            "limit": self.limit,
            "measured": self.measured,
        }
        if self.from_micros:
            fields["from_micros"] = True
        if self.push:
            fields["push"] = self.push.as_dict(self.invoke_cycles, self.clock_hz)
        return fields

    @property
    def excess(self) -> int:
        if self.limit is None or self.cycles is None:
            return 0
        return max(0, self.cycles - self.limit)


@dataclass(frozen=True)
class LayerCost:
    name: str
    flash_bytes: int
    ram_bytes: int
    cycles: int = 0
    #: How its weights are stored, in a few words. It is empty for a layer that has none.
    storage: str = ""
    #: Its constants in external flash, which `flash_bytes` leaves out.
    external_flash_bytes: int = 0

    @property
    def is_packed(self) -> bool:
        return is_packed(self.storage)


@dataclass(frozen=True)
class Budget:
    """What a model takes on one target, and what it may take."""

    #: The name of the board, or else of the CPU.
    target: str
    flash: Usage
    ram: Usage
    layers: tuple[LayerCost, ...]
    #: False if nothing was linked. The figures are then the library's data alone: a lower bound.
    linked: bool
    #: The RAM that the smallest plan would need.
    least_ram: int
    #: The share of cycles that fitting the RAM limit added.
    slowdown: float
    time: Time = field(default=Time(), kw_only=True)
    #: Sentences that say which figures are allowances. Those of an unlinked budget are no bound.
    estimates: tuple[str, ...] = field(default=(), kw_only=True)
    #: Where RAM comes in banks. The limit of `ram` is no more than they can hold.
    banks: Mapping[str, Usage] = field(default_factory=dict, kw_only=True)
    #: Its limit is 0 unless weights were allowed to go there.
    external_flash: Usage = field(default=Usage(0, {}), kw_only=True)
    #: The board's external flash, if it has any, whether or not that was allowed.
    external_region: ExternalFlash | None = field(default=None, kw_only=True)
    whole_tensors: tuple[WholeTensors, ...] = field(default=(), kw_only=True)
    #: If RAM is over: measures what it would be with `row_input`, or None if that would not fit.
    ram_by_rows: Callable[[], int | None] | None = field(
        default=None, kw_only=True, compare=False, repr=False
    )
    #: Whether the engine is TFLite Micro's interpreter.
    interpreted: bool = field(default=False, kw_only=True)
    #: For each layer with weights, by name, how many bits they have.
    weight_bits: Mapping[str, int] = field(default_factory=dict, kw_only=True)
    #: Where flash is over its limit, about how many bytes 4-bit weights would save.
    int4_saving: int = field(default=0, kw_only=True)
    #: Measures the smallest plan of a mock-up that has 4-bit weights.
    with_four_bits: "Callable[[], Budget] | None" = field(
        default=None, kw_only=True, compare=False, repr=False
    )

    @property
    def estimated(self) -> bool:
        return bool(self.estimates) and not self.linked

    @property
    def remarks(self) -> tuple[str, ...]:
        """The sentences that every report gives beside the figures."""
        remarks = [*self.time.pace, *self.estimates]
        if self.has_packed_weights:
            remarks.append(_packing_remark(self.layers))
        if self.external_region and self.external_flash.limit and self.fits:
            remarks += _external_remarks(self, self.external_region)
        if self.slowdown and self.fits:
            remarks.append(f"To fit, this plan takes an estimated {self.slowdown:.1%} more cycles.")
        return tuple(remarks)

    @property
    def has_packed_weights(self) -> bool:
        return any(layer.is_packed for layer in self.layers)

    @property
    def memories(self) -> dict[str, Usage]:
        """Every memory that a report shows, by its name there."""
        memories = {"flash": self.flash}
        if self.external_flash.limit:
            memories["external flash"] = self.external_flash
        memories["RAM"] = self.ram
        for name, usage in self.banks.items():
            # A bank never takes the name of a whole figure.
            label = f"{name} bank" if name in ("flash", "external flash", "RAM", "time") else name
            memories[label] = usage
        return memories

    @property
    def flash_excess(self) -> int:
        """The bytes by which it is over the limits of both kinds of flash."""
        return self.flash.excess + self.external_flash.excess

    @property
    def external_flash_would_help(self) -> bool:
        """Whether flash is over by no more than the constants that the unused region could take."""
        if self.external_region is None or self.external_flash.limit:
            return False
        movable = min(self.flash.parts.get("constants", 0), self.external_region.usable)
        return 0 < self.flash.excess <= movable

    @property
    def fits(self) -> bool:
        return not (self.flash_excess or self.ram.excess or self.time.excess)

    def require(self) -> None:
        if not self.fits:
            raise OverBudgetError(self)

    def as_dict(self) -> dict[str, object]:
        return {
            "fits": self.fits,
            "flash": self.flash.as_dict(),
            "external_flash": self.external_flash.as_dict(),
            "ram": self.ram.as_dict() | {"least": self.least_ram},
            "time": self.time.as_dict(),
            "banks": {name: usage.as_dict() for name, usage in self.banks.items()},
            "linked": self.linked,
            "estimated": self.estimated,
            "estimates": list(self.estimates),
            "slowdown": self.slowdown,
            "weight_bits": dict(self.weight_bits),
            "layers": [asdict(layer) for layer in self.layers],
        }


def _packing_remark(layers: Sequence[LayerCost]) -> str:
    counts = Counter(layer.storage for layer in layers if layer.is_packed)
    with_weights = sum(bool(layer.storage) for layer in layers)
    ways = "; ".join(f"{storage} in {count}" for storage, count in counts.most_common())
    return f"Weights are packed in {counts.total()} of {with_weights} layers: {ways}."


def _external_remarks(budget: Budget, region: ExternalFlash) -> list[str]:
    used = budget.external_flash.used
    count = sum(layer.external_flash_bytes > 0 for layer in budget.layers)
    if not used:
        return [f"Nothing needs {region.name}, so that is left as it is."]
    layers = "1 layer" if count == 1 else f"{count} layers"
    remark = f"The weights of {layers} are in {region.name}, whose stalls the estimate counts."
    if region.sectors:
        remark += f" Writing them erases {describe_span(region.erased(used))}."
    return [remark]
