"""Plans a model for a board or a CPU, and measures the result against the limits."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from tinykiln import engines, progress
from tinykiln.api.convert import Model
from tinykiln.api.narrowing import flash_saving, four_bit_mock_up
from tinykiln.api.options import BuildOptions
from tinykiln.cpus import Cpu
from tinykiln.linking import (
    Budget,
    Fitted,
    Limits,
    PlanLibrary,
    fit_board,
    fit_library,
)
from tinykiln.linking.sketch import with_weights_in_flash
from tinykiln.linking.tflm import pointer_bytes
from tinykiln.optimization import Goal
from tinykiln.targets import Board

_log = logging.getLogger(__name__)


def gate(
    model: Model,
    board: Board,
    options: BuildOptions,
    extend: Callable[[engines.Library], engines.Library] = lambda library: library,
    *,
    squeeze: bool = True,
) -> Fitted:
    """Plans a model for a board, and measures it.

    `extend` may add code of its own to the library, which then counts against the budget too.
    Without `squeeze`, no speed is given up to meet the limit on flash.
    """

    @cache
    def with_four_bits() -> Budget:
        smallest = replace(options, optimize="flash")
        return _fit_to_board(four_bit_mock_up(model), board, extend, True, smallest).budget

    fitted = _fit_with_advice_on_rows(
        partial(_fit_to_board, model, board, extend, squeeze), options
    )
    fitted = _with_advice_on_bits(fitted, model, options, with_four_bits)
    if fitted.firmware and board.port.is_device_memory(fitted.firmware.arena_bank):
        _log.warning(
            "the arena goes to %s, which is Device memory until firmware says otherwise, and "
            "unaligned loads fault there. Make it Normal memory with the MPU: docs/boards.md "
            "shows how",
            fitted.firmware.arena_bank.name,
        )
    return fitted


def gate_library(model: Model, cpu: Cpu, options: BuildOptions) -> Fitted:
    """Plans a model for a CPU, with no board to link it for."""

    def fit(tried: BuildOptions) -> Fitted:
        plan = _planner(model, cpu, tried)
        return fit_library(plan, cpu.name, tried.limits(None), tried.optimize)

    return _with_advice_on_bits(_fit_with_advice_on_rows(fit, options), model, options)


def _fit_to_board(
    model: Model,
    board: Board,
    extend: Callable[[engines.Library], engines.Library],
    squeeze: bool,
    options: BuildOptions,
) -> Fitted:
    limits = options.limits(board)
    external = None
    if limits.external_flash:
        external = engines.ExternalMemory(board.external_prices(), limits.external_flash)
    pointer = pointer_bytes(board.for_measuring())
    plan = _planner(model, board.priced_cpu, options, pointer, external)

    def plan_extended(goal: Goal, max_arena: int | None, max_flash: int | None) -> engines.Library:
        library = plan(goal, max_arena, max_flash if squeeze else None)
        return extend(with_weights_in_flash(library, board))

    fitted = fit_board(plan_extended, board, limits, options.optimize)
    if options.optimize == "speed":
        fitted = _preferring_chip_ram(fitted, plan_extended, board, limits)
    return fitted


def _with_advice_on_bits(
    fitted: Fitted,
    model: Model,
    options: BuildOptions,
    with_four_bits: Callable[[], Budget] | None = None,
) -> Fitted:
    """Tells the budget the bits of each layer and, if flash is over, what fewer would save."""
    saving = flash_saving(model, options) if fitted.budget.flash.excess else 0
    budget = replace(
        fitted.budget,
        weight_bits=model.weight_bits,
        int4_saving=saving,
        with_four_bits=with_four_bits,
    )
    return replace(fitted, budget=budget)


def _fit_with_advice_on_rows(
    fit: Callable[[BuildOptions], Fitted], options: BuildOptions
) -> Fitted:
    """Fits a model. If its RAM is over, the budget can find out whether `row_input` would fit."""
    fitted = fit(options)
    if not fitted.budget.ram.excess or fitted.library.pushing or options.interpreted:
        return fitted

    @cache
    def ram_by_rows() -> int | None:
        budget = fit(replace(options, row_input=True)).budget
        # A limit that is broken either way has advice of its own, and is no reason to hide this.
        overflows = budget.flash_excess and not budget.external_flash_would_help
        breaks_flash = overflows and not fitted.budget.flash_excess
        breaks_time = budget.time.excess and not fitted.budget.time.excess
        return None if budget.ram.excess or breaks_flash or breaks_time else budget.ram.used

    return replace(fitted, budget=replace(fitted.budget, ram_by_rows=ram_by_rows))


def _preferring_chip_ram(
    fastest: Fitted, plan: PlanLibrary, board: Board, limits: Limits
) -> Fitted:
    """External RAM is slower than the planner supposes, so speed is no reason to move there.

    The arena stays on the chip unless that would be slower than the default plan.
    """
    if fastest.firmware is None or not board.port.is_external(fastest.firmware.arena_bank):
        return fastest
    sizes = [bank.usable for bank in board.ram.all_banks if not board.port.is_external(bank)]
    most = min(max(sizes, default=0), fastest.budget.ram.used)
    on_chip = fit_board(plan, board, replace(limits, ram=most), "speed")
    default = plan("balanced", limits.ram, None)
    if on_chip.budget.fits and on_chip.library.rough_cycles <= default.rough_cycles:
        return on_chip
    return fastest


def _planner(
    model: Model,
    cpu: Cpu,
    options: BuildOptions,
    pointer: int = 4,
    external: engines.ExternalMemory | None = None,
) -> PlanLibrary:
    """Does once all the work of compiling that no limit can change."""
    window = engines.window_of(model.graph)
    row_input = None
    if options.row_input or model.camera:
        row_input = engines.row_input_of(model.graph)
    if options.interpreted:
        with progress.task("Generating C"):
            pushed = None
            if source := window or row_input:
                pushed = engines.compile_pushed(model.graph, cpu, source, name=options.name)
            library = engines.compile_tflm(
                model.graph,
                cpu,
                name=options.name,
                keep_input=options.keep_input,
                runtime=None if options.tflm is None else Path(options.tflm),
                pointer_bytes=pointer,
                pushed=pushed,
            )
        # TFLite Micro has only one plan.
        return lambda _goal, _max_arena, _max_flash: library

    with progress.task("Choosing kernels"):
        compiler = engines.Compiler(
            model.graph,
            cpu,
            name=options.name,
            keep_input=options.keep_input,
            dma_inputs=options.dma_inputs,
            window=window,
            row_input=row_input,
            external=external,
        )

    def plan(goal: Goal, max_arena: int | None, max_flash: int | None) -> engines.Library:
        with progress.task("Generating C"):
            return compiler.library(goal, max_arena, max_flash)

    return plan
