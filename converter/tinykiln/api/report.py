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
from tinykiln.api.build import DEFAULTS, gate
from tinykiln.api.convert import DataLike, Model, ModelLike, load_model
from tinykiln.api.options import BuildOptions, size_of
from tinykiln.errors import InputError
from tinykiln.linking.foreign import measure_elf
from tinykiln.linking.toolchains import toolchain_for
from tinykiln.reports import Build, Report, Result, Stored, compare, read_baseline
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
) -> Report:
    """As `check`, on every board. `passed` is the verdict, which `require` raises.

    With `elf`, the memory is that firmware's plus its declared `stack`, and the model serves only
    to estimate cycles. `max_growth` bounds flash and RAM each, in bytes or % of the baseline's.
    """
    targets = _boards(boards, options)
    if stack is not None and elf is None:
        raise InputError("--stack goes with --elf", hint="A model's own stack is worked out.")
    if max_growth is not None:
        size_of("--max-growth", max_growth, 0)
        if baseline is None:
            raise InputError("--max-growth needs a --baseline to compare with")
    stored = {} if baseline is None else _baseline(Path(baseline), targets, elf is not None)

    loaded = None
    if model is not None or elf is None or options.max_cycles is not None:
        if model is None:
            raise InputError(
                "check needs a MODEL" + (" to estimate cycles" if elf else ""),
                hint="Give one, or name it in tinykiln.toml.",
            )
        loaded = load_model(model, data)

    def check(board: Board) -> Result:
        result = _of_model(loaded, board, options) if loaded else None
        if result is None or elf is not None:
            result = _of_elf(Path(elf or ""), stack, board, options, result)
        if baseline is None:
            return result
        return _compared(result, stored.get(board.name.lower()), max_growth)

    results = _side_by_side(check, targets) if targets[1:] else map(check, targets)
    subject = loaded.name if loaded and elf is None else Path(elf or "").name
    return Report(subject, tuple(results), loaded.report if loaded else None)


def _side_by_side(check: Callable[[Board], Result], boards: list[Board]) -> Iterator[Result]:
    """One board is planned while the compiler works on another."""
    with (
        progress.task("Checking", len(boards)) as advance,
        ThreadPoolExecutor(os.cpu_count()) as pool,
    ):
        for result in pool.map(check, boards):
            advance(1)
            yield result


def _boards(boards: BoardLike | Iterable[BoardLike], options: BuildOptions) -> list[Board]:
    named: dict[str, Board] = {}
    for each in [boards] if isinstance(boards, Board | str | PathLike) else boards:
        board = load_board(each)
        if named.setdefault(board.name.lower(), board) != board:
            raise InputError(f"two different boards have the name {board.name}")
        try:
            options.limits(board)
        except InputError as error:
            raise InputError(f"on {board.name}, {error.message}", hint=error.hint) from None
    if not named:
        raise InputError("check needs a board", hint="Give --board, or name one in tinykiln.toml.")
    return list(named.values())


def _baseline(path: Path, boards: list[Board], of_elf: bool) -> dict[str, Stored]:
    stored = read_baseline(path)
    if not any(board.name.lower() in stored for board in boards):
        raise InputError(
            f"the baseline {path} has no figures for {' or '.join(each.name for each in boards)}",
            evidence=[f"it has: {', '.join(each.target for each in stored.values())}"],
        )
    if any((each.build.model is None) != of_elf for each in stored.values()):
        raise InputError(
            f"the baseline {path} was made {'without' if of_elf else 'with'} --elf, "
            "so it measures other firmware"
        )
    return stored


def _of_model(model: Model, board: Board, options: BuildOptions) -> Result:
    fitted = gate(model, board, options)
    library, compiler = fitted.library, None
    if fitted.firmware:
        compiler = version(toolchain_for(board).compiler.require()).partition("\n")[0].strip()
    places = [(block.span.start, block.span.stop, block.steps.start) for block in library.blocks]
    plan = repr((library.arena_bytes, [int(step.cycles) for step in library.steps], places))
    build = Build(_digest(model.graph.source), _digest(plan.encode()), compiler, _release())
    return Result(fitted.budget, build, board.clock_hz, library.blocks)


def _of_elf(
    path: Path, stack: int | str | None, board: Board, options: BuildOptions, model: Result | None
) -> Result:
    declared = None if stack is None else size_of("--stack", stack, board.ram.usable)
    found = measure_elf(path, board, options.limits(board), declared)
    budget = replace(found.budget, time=model.budget.time) if model else found.budget
    build = Build(None, None, found.compiler, _release())
    return Result(budget, build, board.clock_hz, notes=found.notes)


def _compared(result: Result, old: Stored | None, max_growth: int | str | None) -> Result:
    if old is None:
        note = "The baseline does not have this board, so its growth is not checked."
        return replace(result, notes=(*result.notes, note))
    flash, ram = (
        None if max_growth is None else size_of("--max-growth", max_growth, usage.used)
        for usage in (old.flash, old.ram)
    )
    return replace(result, change=compare(old, result.budget, result.build, flash, ram))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _release() -> str:
    return metadata.version("tinykiln")
