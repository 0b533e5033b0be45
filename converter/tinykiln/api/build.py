"""From a model to C files or firmware, behind the memory gate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Literal

from tinykiln import engines, progress, projects
from tinykiln.api.convert import DataLike, Model, ModelLike, load_model
from tinykiln.api.options import BuildOptions
from tinykiln.cpus import CPUS, GENERIC, Architecture, Cpu, cpu_named
from tinykiln.errors import InputError
from tinykiln.files import write_directory
from tinykiln.linking import Budget, Compile, Fitted, fit_board, fit_library
from tinykiln.linking.tflm import pointer_bytes
from tinykiln.targets import Board, BoardLike, bare_chip, load_board

DEFAULTS = BuildOptions()

#: Arduino's AVR core with `Serial`: its buffers, its other variables and an interrupt's stack.
_ARDUINO_RAM = 256


@dataclass(frozen=True)
class Written:
    files: tuple[Path, ...]
    #: None for files that hold no model.
    budget: Budget | None


def check(
    model: ModelLike,
    board: BoardLike,
    *,
    data: DataLike | None = None,
    options: BuildOptions = DEFAULTS,
) -> Budget:
    """Flash and RAM of the linked firmware. `fits` is the verdict, which `require` raises."""
    target = load_board(board)
    return gate(load_model(model, data), target, options).budget


def build(
    model: ModelLike,
    board: BoardLike,
    output: str | PathLike[str],
    *,
    data: DataLike | None = None,
    options: BuildOptions = DEFAULTS,
) -> Written:
    """Writes the firmware as ELF, HEX, BIN and map, or raises `OverBudgetError`."""
    target = load_board(board)
    target.require_port()
    fitted = gate(load_model(model, data), target, options)
    firmware = fitted.require()
    files = {
        f"{options.name}{path.suffix}": path.read_bytes()
        for path in sorted(firmware.folder.iterdir())
    }
    paths = write_directory(Path(output), files, owner=f"{options.name}-firmware")
    return Written(paths, fitted.budget)


def export(
    model: ModelLike,
    output: str | PathLike[str],
    *,
    board: BoardLike | None = None,
    cpu: Cpu | str | None = None,
    format: Literal["c", "cmake", "platformio", "zephyr", "arduino"] = "c",
    with_runner: bool = False,
    data: DataLike | None = None,
    options: BuildOptions = DEFAULTS,
) -> Written:
    """Writes the C library for a board or a core, or raises `OverBudgetError`.

    For a board it is the very library that `check` measures and `flash` validates.
    """
    if format not in projects.FORMATS:
        raise InputError(f"unknown format {format!r}", hint=f"Use {', '.join(projects.FORMATS)}.")
    if with_runner and board is None:
        raise InputError("--with-runner needs --board, the one that `validate` will be given")
    target = None if board is None else load_board(board)
    if target is None and cpu and options.max_flash is not None and options.max_ram is not None:
        target, cpu = bare_chip(str(cpu), options.max_flash, options.max_ram), None
    core = _core(target, cpu)
    if core is None and options.interpreted:
        core = GENERIC
    if core is None:
        raise InputError(
            "export needs a target", hint=f"Give --board, or --cpu {'|'.join(map(str, CPUS))}."
        )
    if target:
        untouched = options.limits(target).ram == target.ram.usable and options.max_ram is None
        if format == "arduino" and core.architecture is Architecture.AVR and untouched:
            options = replace(options, reserve_ram=_ARDUINO_RAM)
        fitted = gate(load_model(model, data), target, options)
    elif options.max_flash is None:
        limits = options.limits(None)
        fitted = fit_library(_compiler(load_model(model, data), core, options), core.name, limits)
    else:
        raise InputError("--max-flash needs --board or --max-ram, to link the code and measure it")
    fitted.budget.require()
    library, budget = fitted.library, fitted.budget
    if with_runner and target:
        library = projects.with_runner(library, target)
    files = projects.lay_out(library, core, format)
    return Written(write_directory(Path(output), files, owner=options.name), budget)


def gate(
    model: Model,
    board: Board,
    options: BuildOptions,
    extend: Callable[[engines.Library], engines.Library] = lambda library: library,
) -> Fitted:
    """`extend` adds code of its own, which then counts against the budget too."""
    compile_within = _compiler(model, board.cpu, options, pointer_bytes(board))
    return fit_board(lambda room: extend(compile_within(room)), board, options.limits(board))


def _compiler(model: Model, core: Cpu, options: BuildOptions, pointer: int = 4) -> Compile:
    def compile_within(max_arena: int | None) -> engines.Library:
        with progress.task("Generating C"):
            if options.interpreted:
                return engines.compile_tflm(
                    model.graph,
                    core,
                    name=options.name,
                    keep_input=options.keep_input,
                    runtime=None if options.tflm is None else Path(options.tflm),
                    pointer_bytes=pointer,
                )
            return engines.compile_graph(
                model.graph,
                core,
                name=options.name,
                optimize=options.optimize,
                max_arena=max_arena,
                keep_input=options.keep_input,
                dma_inputs=options.dma_inputs,
            )

    return compile_within


def _core(board: Board | None, cpu: Cpu | str | None) -> Cpu | None:
    if cpu is None:
        return board.cpu if board else None
    try:
        core = cpu_named(str(cpu))
    except ValueError as error:
        raise InputError(f"unknown cpu {cpu!r}", evidence=[str(error)]) from None
    portable = board and core is GENERIC and board.cpu.backend == GENERIC.backend
    if board and board.cpu is not core and not portable:
        raise InputError(f"{board.name} has a {board.core} core, not {core}", hint="Drop --cpu.")
    return core
