"""The gate's figures: what is used, what is allowed, and the error that says what costs most."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple, Self

from tinykiln.engines.library import is_packed
from tinykiln.errors import GateError
from tinykiln.linking.pace import PushTime, milliseconds_text
from tinykiln.targets import ExternalFlash, describe_size, describe_span

_LAYERS_SHOWN = 5
#: The most that the serial runner and its port add to a `main` that only invokes the model.
RUNNER_FLASH_BYTES = 2048
RUNNER_RAM_BYTES = 192
#: Four bits save at most this many times half of the weights, since some scales get shorter too.
_MOST_SAVED_SHARE = 1.5
#: A mock-up's flash can be off by this share of what 4 bits save, and by these bytes of code.
_MOCK_UP_ERROR_SHARE = 0.05
_MOCK_UP_ERROR_BYTES = 512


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


class WholeTensors(NamedTuple):
    """Tensors that are in RAM whole under every plan, so that no plan can need less."""

    #: `input`, `output` or `state`.
    role: str
    size: int
    #: Their shapes, as text.
    shapes: str = ""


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


class OverBudgetError(GateError):
    def __init__(self, budget: Budget, subject: str = "the model") -> None:
        self.budget = budget
        overruns = []
        if budget.flash.excess:
            overruns.append(_flash_overrun(budget))
        if budget.external_flash.excess:
            overruns.append(_external_overrun(budget))
        if budget.ram.excess:
            overruns.append(_ram_overrun(budget))
        if budget.time.excess:
            overruns.append(_time_overrun(budget))

        causes = ", and ".join(overrun.cause for overrun in overruns)
        hints = [overrun.hint for overrun in overruns if overrun.hint]
        if _might_fit_without_runner(budget):
            hints.append(
                "The figures count our serial runner in the place of your own main. "
                "If yours is smaller, `check --elf` gates it exactly."
            )
        super().__init__(
            f"{subject} does not fit {budget.target}: {causes}",
            evidence=[line for overrun in overruns for line in overrun.evidence],
            hint="\n".join(hints),
        )


class _Overrun(NamedTuple):
    """What the error says about one limit."""

    cause: str
    evidence: list[str]
    hint: str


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


def _external_overrun(budget: Budget) -> _Overrun:
    usage = budget.external_flash
    evidence = [usage.reason] if usage.reason else []
    costs = [(layer.external_flash_bytes, layer.name) for layer in budget.layers]
    evidence += _ranking("external flash, by each layer's weights:", costs, usage.used)
    hint = "Fewer weights in the layers at the top save most external flash."
    if budget.int4_saving >= usage.excess:
        hint += " With --weight-bits 4 or auto it might fit."
    return _Overrun(f"external flash is {_of_limit(usage)}", evidence, hint)


def _with_external_flash(budget: Budget, region: ExternalFlash) -> str:
    """Says what the board's external flash could do, for a user who has not allowed it."""
    room = f"{describe_size(region.usable)} of {region.name}"
    if not budget.external_flash_would_help:
        return f"It would not fit even with --external-flash, and the board's {room}."
    engine = " and the aot engine" if budget.interpreted else ""
    return (
        f"With --external-flash{engine}, weights may go to the board's {room}, "
        "which erases what is kept there."
    )


def _flash_overrun(budget: Budget) -> _Overrun:
    flash = budget.flash
    evidence = [flash.reason] if flash.reason else []
    costs = []
    for layer in budget.layers:
        shows_storage = budget.has_packed_weights and layer.storage
        label = f"{layer.name} ({layer.storage})" if shows_storage else layer.name
        costs.append((layer.flash_bytes, label))
    evidence += _ranking("flash, by each layer's constants:", costs, flash.used)
    hint = "Fewer weights in the layers at the top save most flash."
    if flash.parts.get("code", 0) > flash.used / 2:
        hint = "Most of the flash is code, which fewer layers or fewer kinds of layer would save."
    if budget.external_region and not budget.external_flash.limit:
        hint += f" {_with_external_flash(budget, budget.external_region)}"
    if budget.int4_saving:
        hint += f" {_with_four_bits(budget)}"
    return _Overrun(f"flash is {_qualifier(budget)}{_of_limit(flash)}", evidence, hint)


def _with_four_bits(budget: Budget) -> str:
    """Says whether 4-bit weights would fit. Unless that is hopeless, it links a mock-up to see."""
    flash = budget.flash
    is_hopeless = flash.excess > _MOST_SAVED_SHARE * budget.int4_saving + _MOCK_UP_ERROR_BYTES
    if is_hopeless or budget.with_four_bits is None:
        return (
            f"4-bit weights would save about {budget.int4_saving:,} bytes at best, "
            "so --weight-bits 4 would not make it fit."
        )
    narrow = budget.with_four_bits()
    error = round(_MOCK_UP_ERROR_SHARE * budget.int4_saving) + _MOCK_UP_ERROR_BYTES
    takes = f"With 4-bit weights it would take about {narrow.flash.used:,} bytes"
    if not narrow.flash.allows(-error):
        return f"{takes}, so --weight-bits 4 would not make it fit."
    if narrow.ram.excess and not budget.ram.excess:
        return f"{takes}, but its RAM would be {_qualifier(narrow)}{_of_limit(narrow.ram)}."
    is_sure = narrow.linked and narrow.fits and narrow.flash.allows(error)
    return (
        f"{takes}, and {'would' if is_sure else 'might'} fit: give --weight-bits 4, or auto for "
        "as few layers as need them."
    )


def _ram_overrun(budget: Budget) -> _Overrun:
    ram = budget.ram
    cause = f"RAM is {_qualifier(budget)}{_of_limit(ram)}"
    evidence = [ram.reason] if ram.reason else []
    least = f"The least RAM that any plan needs is {_qualifier(budget)}{budget.least_ram:,} bytes."
    if budget.interpreted:
        hint = "The aot engine may need far less RAM than TFLite Micro does."
    else:
        hint = f"{least} A smaller input, earlier strides or fewer channels lower that."

    nothing = WholeTensors("input", 0)
    largest = max(budget.whole_tensors, key=lambda tensors: tensors.size, default=nothing)
    exceeds_alone = ram.limit is not None and largest.size > ram.limit
    takes_most = largest.size > ram.used / 2
    by_rows = budget.ram_by_rows() if budget.ram_by_rows else None
    if exceeds_alone or takes_most:
        shapes = f" ({largest.shapes})" if largest.shapes else ""
        when = "while it is whole" if by_rows and largest.role == "input" else "under any plan"
        evidence.append(f"the {largest.role}{shapes} takes {largest.size:,} bytes {when}")
    if exceeds_alone:
        cause += f": the {largest.role} alone exceeds the RAM"
        hint = f"{least} No plan can fit without a smaller {largest.role} or more RAM."
    if by_rows:
        hint = (
            "With --row-input, firmware hands the input over a row at a time, and the model fits "
            f"in {by_rows:,} bytes of RAM. --camera does the same for a camera's own rows."
        )
    # A ranking would blame whichever layers read such an input, though none of them makes it.
    if not (largest.role == "input" and exceeds_alone and takes_most):
        costs = [(layer.ram_bytes, layer.name) for layer in budget.layers]
        evidence += _ranking("RAM in use while each layer runs:", costs, ram.used)
    return _Overrun(cause, evidence, hint)


def _time_overrun(budget: Budget) -> _Overrun:
    time = budget.time
    how = "a measured" if time.measured else "an estimated"
    costs = []
    for step, layer in enumerate(budget.layers):
        runs = time.push.stride if time.push and step < time.push.steps else 1
        costs.append((runs * layer.cycles, layer.name))
    total = sum(cycles for cycles, _ in costs)
    evidence = list(_ranking("estimated cycles:", costs, total, "{:,}".format))
    hints = []
    if budget.slowdown:
        hints.append(f"Fitting the limits added {budget.slowdown:.1%} to the cycles.")
    if not budget.interpreted:
        hints.append(
            "--optimize speed gives the fastest plan within the limits on memory. "
            "To be faster than that, the layers at the top must do less."
        )
    cause = f"{time.subject} takes {how} {time.cycles:,} cycles of {time.limit:,}"
    return _Overrun(cause, evidence, " ".join(hints))


def _might_fit_without_runner(budget: Budget) -> bool:
    return (
        budget.linked
        and not budget.time.excess
        and not budget.external_flash.excess
        and budget.flash.excess <= RUNNER_FLASH_BYTES
        and budget.ram.excess <= RUNNER_RAM_BYTES
    )


def _qualifier(budget: Budget) -> str:
    """Returns the words that go before a figure that is not exact."""
    if budget.linked:
        return ""
    return "an estimated " if budget.estimated else "at least "


def _of_limit(usage: Usage) -> str:
    return f"{usage.used:,} bytes of {usage.limit:,}"


def _ranking(
    title: str,
    costs: list[tuple[int, str]],
    total: int,
    describe: Callable[[int], str] = describe_size,
) -> Iterator[str]:
    """Lists the layers that cost most, each with its share of the total."""
    costly = [(cost, name) for cost, name in costs if cost > 0]
    costly.sort(key=lambda each: each[0], reverse=True)
    if costly:
        yield title
    for cost, name in costly[:_LAYERS_SHOWN]:
        yield f"  {describe(cost):>10}  {cost / total:4.0%}  {name}"
