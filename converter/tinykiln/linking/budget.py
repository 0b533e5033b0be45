"""The memory gate: what is used, what is allowed, and what costs most."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field

from tinykiln.errors import GateError
from tinykiln.targets import describe_size

_LAYERS_SHOWN = 5


@dataclass(frozen=True)
class Limits:
    """In bytes. None is no limit."""

    flash: int | None
    ram: int | None
    #: What was taken off the two above, for the user's application.
    reserved_flash: int = 0
    reserved_ram: int = 0
    cycles: int | None = None


@dataclass(frozen=True)
class Usage:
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

    def as_dict(self) -> dict[str, int | None]:
        return {"used": self.used, "limit": self.limit, "reserved": self.reserved, **self.parts}


@dataclass(frozen=True)
class Time:
    """The cycles of one invoke: the plan's estimate, unless a device has `measured` them."""

    cycles: int | None = None
    limit: int | None = None
    measured: bool = False

    @property
    def excess(self) -> int:
        return 0 if self.limit is None or self.cycles is None else max(0, self.cycles - self.limit)


@dataclass(frozen=True)
class LayerCost:
    name: str
    flash_bytes: int
    ram_bytes: int
    cycles: int = 0


@dataclass(frozen=True)
class Budget:
    #: The board, or else the core.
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

    @property
    def estimated(self) -> bool:
        return bool(self.estimates) and not self.linked

    @property
    def remarks(self) -> tuple[str, ...]:
        """What every report says beside the figures."""
        cost = f"To fit RAM, this plan takes an estimated {self.slowdown:.1%} more cycles."
        return (*self.estimates, cost) if self.slowdown and self.fits else self.estimates

    @property
    def memories(self) -> dict[str, Usage]:
        """Every memory that a report shows. A bank never takes the name of a whole figure."""
        return {"flash": self.flash, "RAM": self.ram} | {
            f"{name} bank" if name in ("flash", "RAM", "time") else name: usage
            for name, usage in self.banks.items()
        }

    @property
    def fits(self) -> bool:
        return not (self.flash.excess or self.ram.excess or self.time.excess)

    def require(self) -> None:
        if not self.fits:
            raise OverBudgetError(self)

    def as_dict(self) -> dict[str, object]:
        return {
            "fits": self.fits,
            "flash": self.flash.as_dict(),
            "ram": self.ram.as_dict() | {"least": self.least_ram},
            "time": asdict(self.time),
            "banks": {name: usage.as_dict() for name, usage in self.banks.items()},
            "linked": self.linked,
            "estimated": self.estimated,
            "estimates": list(self.estimates),
            "slowdown": self.slowdown,
            "layers": [asdict(layer) for layer in self.layers],
        }


class OverBudgetError(GateError):
    def __init__(self, budget: Budget, subject: str = "the model") -> None:
        self.budget = budget
        at_least = "" if budget.linked else "an estimated " if budget.estimated else "at least "
        causes, hints = [], []
        evidence: list[str] = []
        for memory, usage in (("flash", budget.flash), ("RAM", budget.ram)):
            if usage.excess:
                causes.append(f"{memory} is {at_least}{usage.used:,} bytes of {usage.limit:,}")
                evidence += filter(None, [usage.reason])
        if budget.flash.excess:
            costs = [(layer.flash_bytes, layer.name) for layer in budget.layers]
            evidence += _ranking("flash, by each layer's constants:", costs, budget.flash.used)
            hints.append("Fewer weights in the layers at the top save most flash.")
        if budget.ram.excess:
            costs = [(layer.ram_bytes, layer.name) for layer in budget.layers]
            evidence += _ranking("RAM in use while each layer runs:", costs, budget.ram.used)
            hints.append(
                "The aot engine may need far less RAM than TFLite Micro does."
                if budget.estimates
                else f"The least RAM that any plan needs is {at_least}{budget.least_ram:,} bytes. "
                "A smaller input, earlier strides or fewer channels lower that."
            )
        if (time := budget.time).excess:
            how = "a measured" if time.measured else "an estimated"
            causes.append(f"invoke takes {how} {time.cycles:,} cycles of {time.limit:,}")
            costs = [(layer.cycles, layer.name) for layer in budget.layers]
            total = sum(cycles for cycles, _ in costs)
            evidence += _ranking("estimated cycles:", costs, total, "{:,}".format)
            if budget.slowdown:
                hints.append(f"Fitting the RAM limit added {budget.slowdown:.1%} to the cycles.")
        super().__init__(
            f"{subject} does not fit {budget.target}: {', and '.join(causes)}",
            evidence=evidence,
            hint=" ".join(hints),
        )


def _ranking(
    title: str,
    costs: list[tuple[int, str]],
    total: int,
    describe: Callable[[int], str] = describe_size,
) -> Iterator[str]:
    top = sorted((cost for cost in costs if cost[0]), key=lambda cost: -cost[0])[:_LAYERS_SHOWN]
    if top:
        yield title
    for size, name in top:
        yield f"  {describe(size):>10}  {size / total:4.0%}  {name}"
