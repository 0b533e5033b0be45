"""Chooses the plan that fits: plan, measure, and plan again if the measurement is over the limit.

What is measured is the library as it ships, without validation hooks.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tinykiln.conversion.samples import describe
from tinykiln.engines import Library, TflmLibrary
from tinykiln.errors import InputError, ToolError
from tinykiln.linking import tflm
from tinykiln.linking.budget import Budget, LayerCost, Limits, Time, Usage
from tinykiln.linking.firmware import Firmware, link
from tinykiln.linking.layout import on_board
from tinykiln.linking.overruns import WholeTensors
from tinykiln.linking.pace import PushTime
from tinykiln.linking.sketch_memory import counting_the_core
from tinykiln.linking.toolchains import toolchain_for
from tinykiln.optimization import Goal
from tinykiln.targets import Board
from tinykiln.targets.ports.arduino import Arduino

#: Gives the model's library for a goal, within any limits on its arena and on its planned flash.
PlanLibrary = Callable[[Goal, int | None, int | None], Library]
#: The same, with the limit on flash settled.
_PlanForRam = Callable[[Goal, int | None], Library]

#: How many plans are linked in search of the fastest that a limit on flash allows.
_FLASH_ATTEMPTS = 4

#: Past this many times a board's memory, compiling would take long and tell nothing new.
_LARGEST_SHARE_TO_LINK = 4
_STAND_IN_ESTIMATES = (
    "This is an estimate: the core `generic` names no instruction set, so code, variables and "
    "stack were measured for RV32IMAC instead.",
    "`check --elf` gates your own linked firmware exactly.",
)


@dataclass(frozen=True)
class Fitted:
    library: Library
    budget: Budget
    #: It has no validation hooks. None where there is no board, or the model is far too large.
    firmware: Firmware | None

    def require(self) -> Firmware:
        """Returns the firmware, or raises if it is over the budget."""
        self.budget.require()
        if self.firmware is None:
            # Only an estimate for TFLite Micro can fit a board without having been linked.
            raise tflm.missing_runtime()
        return self.firmware


def fit_board(plan: PlanLibrary, board: Board, limits: Limits, goal: Goal = "balanced") -> Fitted:
    """Returns the best plan whose linked firmware fits the limits, or else the smallest."""

    def measure(library: Library) -> Fitted:
        firmware = _link_unless_hopeless(library, board, limits)
        budget = _budget(board.name, library, firmware, limits)
        if firmware and not board.has_known_instructions:
            budget = replace(budget, linked=False, estimates=_STAND_IN_ESTIMATES)
        budget = on_board(budget, board)
        if firmware and isinstance(board.port, Arduino):
            budget = counting_the_core(budget, firmware.board, board.port.runtime)
        return Fitted(library, budget, firmware)

    return _fit(plan, measure, limits, goal)


def fit_library(plan: PlanLibrary, target: str, limits: Limits, goal: Goal = "balanced") -> Fitted:
    """Does the same without a board. The limit is then on the arena and the library's stack."""

    def measure(library: Library) -> Fitted:
        return Fitted(library, _budget(target, library, None, limits), None)

    return _fit(plan, measure, limits, goal)


def _fit(
    plan: PlanLibrary, measure: Callable[[Library], Fitted], limits: Limits, goal: Goal
) -> Fitted:
    def within(max_flash: int | None) -> Fitted:
        def plan_for_ram(aim: Goal, max_arena: int | None) -> Library:
            return plan(aim, max_arena, max_flash)

        if goal == "ram":
            smallest = _least_ram(plan_for_ram, measure)
            if not smallest.budget.ram.excess:
                return smallest
        return _within_ram(limits.ram, plan_for_ram, measure, goal)

    fitted = within(None)
    if goal == "flash" or not fitted.budget.flash.excess:
        return fitted
    has_smaller_plan = plan(goal, limits.ram, 0).planned_flash < fitted.library.planned_flash
    return _within_flash(within, fitted) if has_smaller_plan else fitted


def _within_flash(within: Callable[[int], Fitted], too_large: Fitted) -> Fitted:
    """Closes in on the limit from both sides, since the planner can only estimate flash."""
    best = within(0)
    if best.budget.flash.excess:
        return best
    under = best
    over = too_large
    # The planner's limits that gave those two.
    low = under.library.planned_flash
    high = over.library.planned_flash
    for _ in range(_FLASH_ATTEMPTS):
        gap = over.budget.flash.used - under.budget.flash.used
        room = gap - over.budget.flash.excess
        aim = low + (high - low) * room // gap
        if aim <= low:
            break
        fitted = within(aim)
        if fitted.budget.flash.excess:
            over = fitted
            high = min(aim, fitted.library.planned_flash)
        else:
            under = fitted
            low = aim
            best = min(best, fitted, key=_shortcomings)
    return best


def _shortcomings(fitted: Fitted) -> tuple[int, int, int | None]:
    """Ranks plans that are within the limit on flash."""
    budget = fitted.budget
    return budget.external_flash.excess, budget.ram.excess, fitted.library.cycles


def _least_ram(plan: _PlanForRam, measure: Callable[[Library], Fitted]) -> Fitted:
    """The plan with the smallest arena may lose more on its stack than it saves."""
    smallest = measure(plan("ram", None))
    default = plan("balanced", None)
    saved = default.arena_bytes - smallest.library.arena_bytes
    if default.files == smallest.library.files or saved >= smallest.budget.ram.parts["stack"]:
        return smallest
    # If they take the same RAM, the faster one comes first.
    return min(measure(default), smallest, key=lambda fitted: fitted.budget.ram.used)


def _within_ram(
    max_ram: int | None, plan: _PlanForRam, measure: Callable[[Library], Fitted], goal: Goal
) -> Fitted:
    too_large = []
    max_arena = max_ram
    while True:
        fitted = measure(plan(goal, max_arena))
        excess = fitted.budget.ram.excess
        if not excess:
            return fitted
        too_large.append(fitted)
        arena = fitted.library.arena_bytes
        no_plan_was_within = max_arena is not None and arena > max_arena
        if no_plan_was_within or arena == 0:
            return _with_least_ram(too_large)
        # Another plan has a stack of its own, so it too must be measured.
        max_arena = max(arena - excess, 0)


def _with_least_ram(measured: list[Fitted]) -> Fitted:
    """Picks the one that uses least, whose figure then replaces the estimate of the least RAM."""
    best = min(measured, key=lambda fitted: fitted.budget.ram.used)
    return replace(best, budget=replace(best.budget, least_ram=best.budget.ram.used))


def _link_unless_hopeless(library: Library, board: Board, limits: Limits) -> Firmware | None:
    if isinstance(library, TflmLibrary) and library.runtime is None:
        return None
    if isinstance(library, TflmLibrary) and not board.has_known_instructions:
        raise InputError(
            f"--tflm cannot be linked for {board.name}, whose core `generic` names no CPU",
            hint="Drop --tflm for an estimate, or gate your own firmware with `check --elf`.",
        )
    if isinstance(library, TflmLibrary) and isinstance(board.port, Arduino):
        raise InputError(
            f"--tflm cannot be linked for {board.name}, whose firmware PlatformIO builds",
            hint="Drop --tflm for an estimate, or gate your own firmware with `check --elf`.",
        )
    board = board.for_measuring()
    flash_share = _constant_bytes(library) / board.flash.usable
    ram_share = library.arena_bytes / board.ram.usable
    share = max(flash_share, ram_share)
    if share > _LARGEST_SHARE_TO_LINK or library.external_bytes > limits.external_flash:
        return None
    if flash_share > 1 and limits.external_flash:
        # Its weights are about to be moved, so its exact figures will never be shown.
        return None
    if not isinstance(board.port, Arduino):
        toolchain_for(board).compiler.require()
    try:
        return link(library, board, checksums=0)
    except ToolError:
        if share <= 1:
            raise
        # It is known not to fit, and may be past all that the core can address.
        return None


def _constant_bytes(library: Library) -> int:
    if isinstance(library, TflmLibrary):
        pushed_steps = library.steps[: library.pushed_steps]
        return len(library.array) + sum(step.flash_bytes for step in pushed_steps)
    return sum(step.flash_bytes for step in library.steps)


def _budget(target: str, library: Library, firmware: Firmware | None, limits: Limits) -> Budget:
    if limits.cycles is not None and library.cycles is None:
        raise InputError(
            "--max-cycles needs an estimate, which only the aot engine makes",
            hint="`validate` on a board that counts cycles measures them for either engine.",
        )
    flash = {"constants": _constant_bytes(library)}
    ram = {"arena": library.arena_bytes, "stack": library.stack_bytes}
    if firmware:
        # The compiler may have folded some constants into the code.
        flash["constants"] = min(flash["constants"], firmware.flash_bytes)
        flash["code"] = firmware.flash_bytes - flash["constants"]
        ram["stack"] = firmware.stack_bytes
        ram["variables"] = firmware.static_bytes - library.arena_bytes
    elif isinstance(library, TflmLibrary):
        flash["code"] = library.code_allowance
        ram["variables"] = tflm.VARIABLES_ALLOWANCE
    layers = tuple(
        LayerCost(
            library.label(number),
            step.flash_bytes,
            step.ram_bytes,
            step.cycles,
            step.storage,
            step.external_bytes,
        )
        for number, step in enumerate(library.steps)
    )
    external = {"weights": library.external_bytes} if library.external_bytes else {}
    return Budget(
        target,
        Usage(limits.flash, flash, limits.reserved_flash),
        Usage(limits.ram, ram, limits.reserved_ram),
        layers,
        linked=firmware is not None,
        least_ram=sum(ram.values()) - library.arena_bytes + library.least_arena_bytes,
        slowdown=library.slowdown,
        estimates=tflm.estimates(library, linked=firmware is not None),
        time=Time.of(library.cycles, limits.cycles, PushTime.of(library)),
        external_flash=Usage(limits.external_flash, external),
        whole_tensors=_whole_tensors(library),
        interpreted=isinstance(library, TflmLibrary),
    )


def _whole_tensors(library: Library) -> tuple[WholeTensors, ...]:
    graph = library.graph
    state = sum(len(block.span) for block in library.blocks if block.kind == "state")
    # Outputs may share their bytes, as a tensor and its reshape do, so only the largest is sure.
    output = max(graph.outputs.values(), key=lambda tensor: tensor.nbytes)
    inputs = list(graph.inputs.values())
    if library.pushing and library.groups and library.groups[0].kind == "arrival":
        # Its rows are whole only if the plan has a block for all of them.
        is_whole = any(block.maker == 0 and block.kind == "tensor" for block in library.blocks)
        if not is_whole:
            del inputs[library.pushing.input]
    shapes = " and ".join(describe(tensor.shape) for tensor in inputs)
    return (
        WholeTensors("input", sum(tensor.nbytes for tensor in inputs), shapes),
        WholeTensors("output", output.nbytes, describe(output.shape)),
        WholeTensors("state", state),
    )
