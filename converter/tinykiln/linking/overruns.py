"""The error for a model that is over its budget, which says what costs most and what would help."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from tinykiln.errors import GateError
from tinykiln.targets import ExternalFlash, describe_size

if TYPE_CHECKING:
    from tinykiln.linking.budget import Budget, Usage

_LAYERS_SHOWN = 5
#: The most that the serial runner and its port add to a `main` that only invokes the model.
RUNNER_FLASH_BYTES = 2048
RUNNER_RAM_BYTES = 192
#: Four bits save at most this many times half of the weights, since some scales get shorter too.
_MOST_SAVED_SHARE = 1.5
#: A mock-up's flash can be off by this share of what 4 bits save, and by these bytes of code.
_MOCK_UP_ERROR_SHARE = 0.05
_MOCK_UP_ERROR_BYTES = 512


class WholeTensors(NamedTuple):
    """Tensors that are in RAM whole under every plan, so that no plan can need less."""

    #: `input`, `output` or `state`.
    role: str
    size: int
    #: Their shapes, as text.
    shapes: str = ""


class _Overrun(NamedTuple):
    """What the error says about one limit."""

    cause: str
    evidence: list[str]
    hint: str


class OverBudgetError(GateError):
    def __init__(self, budget: "Budget", subject: str = "the model") -> None:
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


def _flash_overrun(budget: "Budget") -> _Overrun:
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


def _with_external_flash(budget: "Budget", region: ExternalFlash) -> str:
    """Says what the board's external flash could do, for a user who has not allowed it."""
    room = f"{describe_size(region.usable)} of {region.name}"
    if not budget.external_flash_would_help:
        return f"It would not fit even with --external-flash, and the board's {room}."
    engine = " and the aot engine" if budget.interpreted else ""
    return (
        f"With --external-flash{engine}, weights may go to the board's {room}, "
        "which erases what is kept there."
    )


def _with_four_bits(budget: "Budget") -> str:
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


def _external_overrun(budget: "Budget") -> _Overrun:
    usage = budget.external_flash
    evidence = [usage.reason] if usage.reason else []
    costs = [(layer.external_flash_bytes, layer.name) for layer in budget.layers]
    evidence += _ranking("external flash, by each layer's weights:", costs, usage.used)
    hint = "Fewer weights in the layers at the top save most external flash."
    if budget.int4_saving >= usage.excess:
        hint += " With --weight-bits 4 or auto it might fit."
    return _Overrun(f"external flash is {_of_limit(usage)}", evidence, hint)


def _ram_overrun(budget: "Budget") -> _Overrun:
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


def _time_overrun(budget: "Budget") -> _Overrun:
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


def _might_fit_without_runner(budget: "Budget") -> bool:
    return (
        budget.linked
        and not budget.time.excess
        and not budget.external_flash.excess
        and budget.flash.excess <= RUNNER_FLASH_BYTES
        and budget.ram.excess <= RUNNER_RAM_BYTES
    )


def _qualifier(budget: "Budget") -> str:
    """Returns the words that go before a figure that is not exact."""
    if budget.linked:
        return ""
    return "an estimated " if budget.estimated else "at least "


def _of_limit(usage: "Usage") -> str:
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
