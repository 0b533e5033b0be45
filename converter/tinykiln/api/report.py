"""The gate of a CI job: several boards, the user's own firmware, and a baseline."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import metadata
from os import PathLike
from pathlib import Path

from tinykiln import progress
from tinykiln.api.baseline import BaselinePolicy
from tinykiln.api.build import DEFAULTS, choose_weight_bits
from tinykiln.api.convert import DataLike, Model, ModelLike
from tinykiln.api.gate import gate
from tinykiln.api.options import BuildOptions, size_of
from tinykiln.conversion.accuracy import AccuracyError, AccuracyLimits
from tinykiln.errors import InputError
from tinykiln.linking.foreign import measure_elf
from tinykiln.linking.toolchains import toolchain_for
from tinykiln.reports import AccuracyGate, BoardResult, Build, ModelOutline, Report
from tinykiln.targets import Board, BoardLike, load_board
from tinykiln.tools.tool import version


def report(
    model: ModelLike | None,
    boards: BoardLike | Iterable[BoardLike],
    *,
    data: DataLike | None = None,
    options: BuildOptions = DEFAULTS,
    elf: str | PathLike[str] | None = None,
    stack: int | str | None = None,
    baseline: str | PathLike[str] | None = None,
    max_growth: int | str | None = None,
    min_accuracy: float | None = None,
    max_accuracy_fall: float | None = None,
    update_baseline: bool = False,
) -> Report:
    """Does what `check` does on every board. `passed` is the verdict, which `require` raises.

    With `elf`, the memory is that firmware's plus its declared `stack`, and a model gives only the
    cycles and the accuracy. `max_growth` bounds flash and RAM each, in bytes or in % of the
    baseline's. With `update_baseline` that file need not exist yet, and a report that passes is
    saved in it, beside the boards that were not checked.
    """
    targets = _boards(boards, options)
    if stack is not None and elf is None:
        raise InputError("--stack goes with --elf", hint="A model's own stack is worked out.")
    policy = BaselinePolicy(
        None if baseline is None else Path(baseline),
        max_growth=max_growth,
        max_accuracy_fall=max_accuracy_fall,
        update=update_baseline,
    )
    stored = policy.read(targets, of_elf=elf is not None)
    loaded = None
    if model is not None:
        loaded = choose_weight_bits(model, targets, data=data, options=options)
    check = _checker(loaded, None if elf is None else Path(elf), stack, options)
    own_options = options.for_each(targets)
    accuracy = _accuracy(loaded, min_accuracy)
    if accuracy is None and max_accuracy_fall is not None:
        raise InputError(
            "--max-accuracy-fall needs labelled samples",
            hint="Give a classifier --data with a label for each sample, or drop the option.",
        )

    if len(targets) > 1:
        results = _side_by_side(check, targets, own_options)
    else:
        results = map(check, targets, own_options)
    compared = [policy.compare(replace(result, accuracy=accuracy), stored) for result in results]
    subject = loaded.name if loaded and elf is None else Path(elf or "").name
    of_the_model = conversion_report(loaded) if loaded else Report(subject, ())
    found = replace(of_the_model, subject=subject, results=tuple(compared))
    policy.record(found)
    return found


def conversion_report(model: Model) -> Report:
    """A report on no board: what the model takes and gives, and what quantizing it cost."""
    return Report(model.name, (), model.report, ModelOutline.of(model.graph))


def _checker(
    model: Model | None, elf: Path | None, stack: int | str | None, options: BuildOptions
) -> Callable[[Board, BuildOptions], BoardResult]:
    """The function that measures one board, with its own options."""
    if elf is not None and (model is not None or options.max_cycles is None):
        return lambda board, own: _of_elf(elf, stack, board, own, model)
    if model is not None:
        return lambda board, own: _of_model(model, board, own)
    raise InputError(
        "check needs a MODEL" + (" to estimate cycles" if elf else ""),
        hint="Give one, or name it in tinykiln.toml.",
    )


def _accuracy(model: Model | None, floor: float | None) -> AccuracyGate | None:
    """A missed floor is a result here, so that the reports are still written."""
    accuracy = model.accuracy if model else None
    floor_error = None
    if floor is not None:
        try:
            name = model.name if model else "the firmware"
            AccuracyLimits(min_accuracy=floor).enforce_floor(name, accuracy, None)
        except AccuracyError as error:
            floor_error = error
    return AccuracyGate(accuracy, floor_error) if accuracy else None


def _side_by_side(
    check: Callable[[Board, BuildOptions], BoardResult],
    boards: list[Board],
    options: list[BuildOptions],
) -> Iterator[BoardResult]:
    """One board is planned while the compiler works on another."""
    with (
        progress.task("Checking", len(boards)) as advance,
        ThreadPoolExecutor(os.cpu_count()) as pool,
    ):
        for result in pool.map(check, boards, options):
            advance(1)
            yield result


def _boards(boards: BoardLike | Iterable[BoardLike], options: BuildOptions) -> list[Board]:
    named: dict[str, Board] = {}
    if isinstance(boards, Board | str | PathLike):
        boards = [boards]
    for each in boards:
        board = load_board(each)
        if named.setdefault(board.name.lower(), board) != board:
            raise InputError(f"two different boards have the name {board.name}")
    if not named:
        raise InputError("check needs a board", hint="Give --board, or name one in tinykiln.toml.")
    targets = list(named.values())
    for board, own in zip(targets, options.for_each(targets), strict=True):
        try:
            own.limits(board)
        except InputError as error:
            raise InputError(f"on {board.name}, {error.message}", hint=error.hint) from None
    return targets


def _of_model(model: Model, board: Board, options: BuildOptions) -> BoardResult:
    fitted = gate(model, board, options)
    library = fitted.library
    compiler = None
    if fitted.firmware:
        program = fitted.firmware.compiler or toolchain_for(board).compiler.require()
        compiler = version(program).partition("\n")[0].strip()
    places = [(block.span.start, block.span.stop, block.steps.start) for block in library.blocks]
    plan = repr((library.arena_bytes, [int(step.cycles) for step in library.steps], places))
    build = Build(
        _digest(model.graph.source),
        _digest(plan.encode()),
        compiler,
        _release(),
        counts_hooks=False,
    )
    return BoardResult(fitted.budget, build, library.blocks)


def _of_elf(
    path: Path, stack: int | str | None, board: Board, options: BuildOptions, model: Model | None
) -> BoardResult:
    declared = None if stack is None else size_of("--stack", stack, board.ram.usable)
    found = measure_elf(path, board, options.limits(board), declared)
    budget = found.budget
    if model:
        budget = replace(budget, time=gate(model, board, options).budget.time)
    build = Build(None, None, found.compiler, _release(), counts_hooks=False)
    return BoardResult(budget, build, notes=found.notes)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _release() -> str:
    return metadata.version("tinykiln")
