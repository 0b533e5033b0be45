"""Choosing the plan that fits: plan, measure, and plan again if that shows it to be over."""

from collections.abc import Callable
from dataclasses import dataclass

from tinykiln.engines import Library, TflmLibrary
from tinykiln.errors import InputError, ToolError
from tinykiln.linking import tflm
from tinykiln.linking.budget import Budget, LayerCost, Limits, OverBudgetError, Time, Usage
from tinykiln.linking.firmware import Firmware, link
from tinykiln.linking.layout import on_board
from tinykiln.linking.toolchains import toolchain_for
from tinykiln.targets import Board

#: Compiles the model, given the most arena that it may use.
Compile = Callable[[int | None], Library]

#: Past this many times a board's memory, compiling would take long to tell nothing new.
_HOPELESS = 4


@dataclass(frozen=True)
class Fitted:
    library: Library
    budget: Budget
    #: None where there is no board, or where the model is far too large to link.
    firmware: Firmware | None

    def require(self) -> Firmware:
        """The firmware, if it is within the budget."""
        if self.budget.estimated and self.budget.fits:
            raise tflm.missing_runtime()
        if self.firmware is None or not self.budget.fits:
            raise OverBudgetError(self.budget)
        return self.firmware


def fit_board(compile_model: Compile, board: Board, limits: Limits) -> Fitted:
    """The best plan whose whole firmware fits the RAM limit, or else the smallest."""

    def measure(library: Library) -> Fitted:
        firmware = _link_to_measure(library, board)
        budget = _budget(board.name, library, firmware, limits)
        return Fitted(library, on_board(budget, board), firmware)

    return _fit(compile_model, measure, limits)


def fit_library(compile_model: Compile, target: str, limits: Limits) -> Fitted:
    """Likewise without a board, where the limit is on the arena and the library's own stack."""
    return _fit(
        compile_model,
        lambda library: Fitted(library, _budget(target, library, None, limits), None),
        limits,
    )


def _fit(compile_model: Compile, measure: Callable[[Library], Fitted], limits: Limits) -> Fitted:
    room = limits.ram
    while True:
        fitted = measure(compile_model(room))
        arena, excess = fitted.library.arena_bytes, fitted.budget.ram.excess
        if room is None or not excess or arena > room or arena <= fitted.library.least_arena_bytes:
            return fitted
        # Another plan has its own stack and checksums, so it too must be measured.
        room = max(arena - excess, 0)


def _link_to_measure(library: Library, board: Board) -> Firmware | None:
    share = max(_constants(library) / board.flash.usable, library.arena_bytes / board.ram.usable)
    if share > _HOPELESS or (isinstance(library, TflmLibrary) and library.runtime is None):
        return None
    toolchain_for(board).compiler.require()
    if share > 1:
        try:
            return link(library, board, roomy=True)
        except ToolError:
            # Even roomy memories end where the core's addresses do.
            return None
    try:
        return link(library, board)
    except ToolError:
        firmware = link(library, board, roomy=True)
        if firmware.flash_bytes <= board.flash.usable and firmware.static_bytes <= board.ram.usable:
            raise
        return firmware


def _constants(library: Library) -> int:
    if isinstance(library, TflmLibrary):
        return len(library.array)
    return sum(step.flash_bytes for step in library.steps)


def _budget(target: str, library: Library, firmware: Firmware | None, limits: Limits) -> Budget:
    if limits.cycles is not None and library.cycles is None:
        raise InputError(
            "--max-cycles needs an estimate, which only the aot engine makes",
            hint="`validate` on a board that counts cycles measures them for either engine.",
        )
    flash = {"constants": _constants(library)}
    ram = {"arena": library.arena_bytes, "stack": library.stack_bytes}
    if firmware:
        flash["constants"] = min(flash["constants"], firmware.flash_bytes)
        flash["code"] = firmware.flash_bytes - flash["constants"]
        ram["stack"] = firmware.stack_bytes
        ram["variables"] = firmware.static_bytes - library.arena_bytes
    elif isinstance(library, TflmLibrary):
        flash["code"], ram["variables"] = library.code_allowance, tflm.variables_allowance(library)
    return Budget(
        target,
        Usage(limits.flash, flash, limits.reserved_flash),
        Usage(limits.ram, ram, limits.reserved_ram),
        tuple(LayerCost(s.name, s.flash_bytes, s.ram_bytes, s.cycles) for s in library.steps),
        linked=firmware is not None,
        least_ram=sum(ram.values()) - library.arena_bytes + library.least_arena_bytes,
        slowdown=library.slowdown,
        estimates=tflm.estimates(library, linked=firmware is not None),
        time=Time(library.cycles, limits.cycles),
    )
