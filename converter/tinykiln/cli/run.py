"""`flash`, `validate` and `profile`: the commands that talk to a board."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tinykiln
from tinykiln.api.options import BuildOptions
from tinykiln.cli import reports
from tinykiln.cli.command import Subcommand
from tinykiln.cli.console import Console
from tinykiln.cli.documents import Documents
from tinykiln.cli.options import BOARD, Emulate, Html, ModelSource, Port, board_and_bench
from tinykiln.options import FilePath, Heading, Integer, Option, Text

if TYPE_CHECKING:
    from tinykiln.api.run import Settings
    from tinykiln.device.profile import LayerProfile


@dataclass(frozen=True)
class Connection:
    """Which board to use, and how to reach it."""

    board: Annotated[str, BOARD]
    port: Port = None
    probe: Annotated[
        str | None,
        Option(Heading.DEVICE, Text("SERIAL"), "The serial number of the board's probe."),
    ] = None
    bench: Annotated[
        Path | None,
        Option(
            Heading.DEVICE,
            FilePath("FILE"),
            "Take a free board of those that this lists. By default $TINYKILN_BENCH.",
        ),
    ] = None
    emulate: Emulate = False

    def resolve(self, options: BuildOptions, out: Console) -> tuple["tinykiln.Board", "Settings"]:
        """The board, and the keywords with which the API reaches it."""
        board, bench = board_and_bench(self.board, self.bench)
        return board, {
            "options": options,
            "port": self.port,
            "probe": self.probe,
            "bench": bench,
            "emulate": self.emulate,
            "on_budget": lambda budget: out.report(*reports.budget(budget)),
        }


@dataclass(frozen=True)
class ValidationRequest:
    """All that `flash` and `validate` take."""

    source: ModelSource
    options: BuildOptions
    connection: Connection
    samples: Annotated[
        int | None,
        Option(Heading.DEVICE, Integer(), "How many to run. By default about ten seconds' worth."),
    ] = None
    replay: Annotated[
        Path | None, Option(Heading.DEVICE, FilePath("FILE"), "Run the input that a failure saved.")
    ] = None
    failures: Annotated[
        Path | None,
        Option(Heading.OUTPUT, FilePath("DIR"), "Save a failing input here, not in the cache."),
    ] = None
    html: Html = None

    def run(self, call: Callable[..., "tinykiln.Run"], out: Console) -> None:
        board, settings = self.connection.resolve(self.options, out)
        documents = Documents(html=self.html)
        documents.claim(out)
        with documents.explaining_inaccuracy(self.source.model, out):
            model = self.source.load(out, [board], self.options)
        run = call(
            model,
            board,
            samples=self.samples,
            replay=self.replay,
            failures=self.failures,
            **settings,
        )
        out.report(*reports.validation(run.validation, board))
        pace = run.budget.time.pace if run.budget.time.measured else ()
        lines = [f"  {sentence}" for sentence in pace]
        out.report(lines, run.budget.as_dict() | {"passed": run.passed})
        if self.html:
            untimed = replace(self.options, max_cycles=None)
            page = tinykiln.report(model, board, options=untimed)
            documents.write(page.with_run(run.budget, run.validation), out)
        run.require()


def flash(out: Console, request: ValidationRequest) -> None:
    """Build, gate, program a board, and validate it."""
    request.run(tinykiln.flash, out)


def validate(out: Console, request: ValidationRequest) -> None:
    """Compare a running board with the host reference."""
    request.run(tinykiln.validate, out)


def profile(
    out: Console, source: ModelSource, options: BuildOptions, connection: Connection
) -> None:
    """Show time, RAM and flash by layer, on a running board."""
    board, settings = connection.resolve(options, out)
    result = tinykiln.profile(source.load(out, [board], options), board, **settings)
    out.report(_by_layer(result, board.name), result.as_dict())


def _no_verdict() -> dict[str, object]:
    return {"passed": False, "samples": 0, "wrong_bytes": None, "cycles": None}


def _by_layer(result: "tinykiln.Profile", board: str) -> list[str]:
    lines = [f"Time on {board} at {result.clock_hz / 1e6:g} MHz: {_origin(result)}"]
    if result.push is None:
        return lines + _layer_table(result, result.layers, "layer", result.cycles)
    lines += _layer_table(result, result.pushed_layers, "each pushed row", result.push.row_cycles)
    lines += _layer_table(result, result.invoked_layers, "each invoke", result.cycles)
    return lines + [f"  {sentence}" for sentence in result.pace]


def _layer_table(
    result: "tinykiln.Profile", layers: Sequence["LayerProfile"], title: str, total: int
) -> list[str]:
    from tinykiln.conversion.accuracy.report import table

    def row(name: str, cycles: int, ram: int, flash: int) -> tuple[str, ...]:
        milliseconds = cycles / result.clock_hz * 1e3
        share = cycles / max(total, 1)
        return name, f"{cycles:,}", f"{milliseconds:.3f}", f"{share:.1%}", f"{ram:,}", f"{flash:,}"

    mark = "" if result.measured else "est. "
    rows: list[tuple[str, ...]] = [(title, f"{mark}cycles", f"{mark}ms", "share", "RAM", "flash")]
    for layer in layers:
        name = f"{layer.name} (external flash)" if layer.external_flash_bytes else layer.name
        flash = layer.flash_bytes + layer.external_flash_bytes
        rows.append(row(name, layer.cycles, layer.ram_bytes, flash))
    if rest := total - sum(layer.cycles for layer in layers):
        rows.append(row("copying and counting", rest, 0, 0))
    most_ram = max((layer.ram_bytes for layer in layers), default=0)
    all_flash = sum(layer.flash_bytes + layer.external_flash_bytes for layer in layers)
    rows.append(row("all", total, most_ram, all_flash))
    return list(table(rows))


def _origin(result: "tinykiln.Profile") -> str:
    """Where the times of a profile come from."""
    source = "from micros()" if result.from_micros else "from its own counter"
    if result.measured and result.emulator:
        return f"{source}, emulated by {result.emulator}"
    if result.measured:
        return source
    if result.emulator:
        return f"the compiler's estimate, since {result.emulator} does not model time"
    return "the compiler's estimate, since its firmware counts no cycles by layer"


FLASH = Subcommand(flash, runs_firmware=True, programs_board=True, first_fields=_no_verdict)
VALIDATE = Subcommand(validate, runs_firmware=True, first_fields=_no_verdict)
PROFILE = Subcommand(profile, runs_firmware=True)
