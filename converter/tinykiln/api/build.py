"""From a model to C files or firmware, behind the memory gate."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Literal

from tinykiln import engines, projects
from tinykiln.api.convert import DataLike, Model, ModelLike, load_model
from tinykiln.api.gate import gate, gate_library
from tinykiln.api.narrowing import within_flash
from tinykiln.api.options import BuildOptions
from tinykiln.cpus import CPUS, GENERIC, Cpu, cpu_named
from tinykiln.errors import InputError
from tinykiln.files import write_directory
from tinykiln.linking import (
    Budget,
    Firmware,
    Fitted,
    hook_shortfall,
    with_hooks,
)
from tinykiln.targets import Board, BoardLike, bare_chip, load_board
from tinykiln.targets.ports.arduino import Arduino

_log = logging.getLogger(__name__)

DEFAULTS = BuildOptions()


@dataclass(frozen=True)
class Written:
    files: tuple[Path, ...]
    #: None for files that hold no model.
    budget: Budget | None
    #: The model's layers, their variants and the arena's map.
    explanation: engines.Explanation | None = None


def check(
    model: ModelLike,
    board: BoardLike,
    *,
    data: DataLike | None = None,
    options: BuildOptions = DEFAULTS,
) -> Budget:
    """Measures the flash and RAM of the library as it ships, linked into firmware for a board.

    The result's `fits` is the verdict, which its `require` raises.
    """
    target = load_board(board)
    return gate(
        choose_weight_bits(model, target, data=data, options=options), target, options
    ).budget


def build(
    model: ModelLike,
    board: BoardLike,
    output: str | PathLike[str],
    *,
    data: DataLike | None = None,
    options: BuildOptions = DEFAULTS,
) -> Written:
    """Writes the firmware that `flash` would, as ELF, HEX, map, and a BIN for each flash.

    It has as many validation hooks as fit. Over budget raises `OverBudgetError`.
    """
    target = load_board(board)
    target.require_port()
    fitted = gate(choose_weight_bits(model, target, data=data, options=options), target, options)
    fitted.require().require_runnable()
    firmware = _add_hooks(fitted, in_application=False)
    files = {
        options.name + path.name.removeprefix("firmware"): path.read_bytes()
        for path in firmware.files
    }
    paths = write_directory(
        Path(output), files, owner=f"{options.name}-firmware", executables=[f"{options.name}.elf"]
    )
    return Written(paths, fitted.budget, engines.Explanation.of(fitted.library))


def export(
    model: ModelLike,
    output: str | PathLike[str],
    *,
    board: BoardLike | None = None,
    cpu: Cpu | str | None = None,
    format: Literal["c", "cmake", "platformio", "zephyr", "espidf", "arduino"] = "c",
    with_runner: bool = False,
    data: DataLike | None = None,
    options: BuildOptions = DEFAULTS,
) -> Written:
    """Writes the C library for a board or a CPU, or raises `OverBudgetError`.

    For a board it is the very library that `check` measures and `flash` validates.
    """
    if format not in projects.FORMATS:
        raise InputError(f"unknown format {format!r}", hint=f"Use {', '.join(projects.FORMATS)}.")
    if with_runner and board is None:
        raise InputError("--with-runner needs --board, the one that `validate` will be given")
    target, target_cpu = export_target(board, cpu, options, format)

    if target is None:
        fitted = gate_library(load_model(model, data), target_cpu, options)
    else:
        if format == "arduino":
            options = leaving_ram_for_arduino(options, target)
        loaded = choose_weight_bits(model, target, data=data, options=options)
        fitted = gate(loaded, target, options)
    fitted.budget.require()

    library = fitted.library
    if with_runner and target:
        if fitted.firmware:
            hooked = _add_hooks(fitted, in_application=True)
            library = projects.with_runner(library, target, hooked.checksums, hooked.block_bytes)
        else:
            # Without the user's TFLite Micro nothing is linked, and its allowance covers the hooks.
            library = projects.with_runner(library, target, len(library.steps))
    files = projects.lay_out(library, target_cpu, format)
    paths = write_directory(Path(output), files, owner=options.name)
    return Written(paths, fitted.budget, engines.Explanation.of(fitted.library))


def choose_weight_bits(
    model: ModelLike,
    boards: BoardLike | Iterable[BoardLike],
    *,
    data: DataLike | None = None,
    options: BuildOptions = DEFAULTS,
) -> Model:
    """As `load_model`, and settles `weight_bits="auto"` for the flash of every one of the boards.

    Each call that takes a board does this itself. Call it to see or save the model that they use.
    """
    loaded = load_model(model, data)
    if loaded.narrowed is None:
        return loaded
    listed = [boards] if isinstance(boards, Board | str | PathLike) else boards
    targets = [load_board(board) for board in listed]
    if not targets:
        return loaded

    def measure(candidate: Model, *, squeeze: bool) -> list[Budget]:
        each_board = zip(targets, options.for_each(targets), strict=True)
        return [gate(candidate, board, own, squeeze=squeeze).budget for board, own in each_board]

    return within_flash(loaded, options, measure)


def _add_hooks(fitted: Fitted, *, in_application: bool) -> Firmware:
    """Returns the firmware with as many validation hooks as fit, and says what came of that."""
    gated = fitted.require()
    firmware = with_hooks(gated, fitted.budget, in_application=in_application)
    if firmware.checksums:
        _log.info(
            "Validation hooks add %s bytes of flash and %s of RAM, which the gate does not count",
            f"{firmware.flash_bytes - gated.flash_bytes:,}",
            f"{firmware.ram_bytes - gated.ram_bytes:,}",
        )
    if shortfall := hook_shortfall(firmware.checksums, len(firmware.library.steps)):
        _log.warning(shortfall)
    return firmware


def leaving_ram_for_arduino(options: BuildOptions, board: Board) -> BuildOptions:
    """A user who gives a RAM limit or a reserve is taken to have allowed for Arduino's core."""
    if isinstance(board.port, Arduino):
        # Its firmware is linked with that very core.
        return options
    if options.max_ram is not None or options.limits(board).reserved_ram:
        return options
    if not board.cpu.arduino_ram_bytes:
        return options
    _log.info(
        "Leaving %s bytes of RAM for Arduino's core and its Serial; --reserve-ram changes that",
        f"{board.cpu.arduino_ram_bytes:,}",
    )
    return replace(options, reserve_ram=board.cpu.arduino_ram_bytes)


def export_target(
    board: BoardLike | None, cpu: Cpu | str | None, options: BuildOptions, format: str
) -> tuple[Board | None, Cpu]:
    """Returns the board to link for, if the options describe one, and the CPU."""
    allowed = projects.FORMATS[format].cpus
    if allowed and board is None and cpu is None:
        cpu = allowed[0]
    target, target_cpu = _target(board, cpu, options)
    if allowed and target_cpu not in allowed:
        raise InputError(
            f"--format {format} cannot build code for {target_cpu}",
            hint=f"Give --cpu {' or '.join(map(str, allowed))}, or a board that has one of those.",
        )
    return target, target_cpu


def _target(
    board: BoardLike | None, cpu: Cpu | str | None, options: BuildOptions
) -> tuple[Board | None, Cpu]:
    if board is not None:
        target = load_board(board)
        return target, _cpu_of(target, cpu)
    if cpu is not None and options.max_flash is not None and options.max_ram is not None:
        target = bare_chip(str(cpu), options.max_flash, options.max_ram)
        return target, target.cpu
    if cpu is None and not options.interpreted:
        raise InputError(
            "export needs a target", hint=f"Give --board, or --cpu {'|'.join(map(str, CPUS))}."
        )
    named = GENERIC if cpu is None else _named_cpu(cpu)
    if options.max_flash is not None:
        raise InputError("--max-flash needs --board or --max-ram, to link the code and measure it")
    return None, named


def _cpu_of(board: Board, cpu: Cpu | str | None) -> Cpu:
    """A CPU that is named beside a board must be one whose code the board would get anyway."""
    if cpu is None:
        return board.cpu
    named = _named_cpu(cpu)
    gets_generic_code = board.cpu.backend == GENERIC.backend
    if named is board.cpu or (named is GENERIC and gets_generic_code):
        return named
    raise InputError(f"{board.name} has a {board.core} core, not {named}", hint="Drop --cpu.")


def _named_cpu(cpu: Cpu | str) -> Cpu:
    try:
        return cpu_named(str(cpu))
    except ValueError as error:
        raise InputError(f"unknown cpu {cpu!r}", evidence=[str(error)]) from None
