"""`flash`, `validate` and `profile`: the commands that talk to a board."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import tinykiln
from tinykiln.cli import reports
from tinykiln.cli.build import load
from tinykiln.cli.check import Documents, Html
from tinykiln.cli.console import Console, Json, console
from tinykiln.cli.convert import ModelSource, takes_model
from tinykiln.cli.options import (
    BoardName,
    BuildFlags,
    Emulate,
    Port,
    Samples,
    takes,
    takes_build_flags,
)

if TYPE_CHECKING:
    from tinykiln.api.run import Settings

Replay = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Run the input that a failure saved.")
]
Failures = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Save the input of a failure here, not in the cache."),
]


@dataclass(frozen=True)
class Place:
    """The command line's words for which board, and where it is."""

    board: BoardName
    port: Port = None
    probe: Annotated[
        str | None, typer.Option(metavar="SERIAL", help="The serial number of the board's probe.")
    ] = None
    bench: Annotated[
        Path | None,
        typer.Option(metavar="FILE", envvar="TINYKILN_BENCH", help="Take a free board of these."),
    ] = None
    emulate: Emulate = False

    def resolve(self, flags: BuildFlags, out: Console) -> tuple["tinykiln.Board", "Settings"]:
        bench = tinykiln.Bench.read(self.bench) if self.bench else None
        return bench.board(self.board) if bench else tinykiln.load_board(self.board), {
            "options": flags.options(),
            "port": self.port,
            "probe": self.probe,
            "bench": bench,
            "emulate": self.emulate,
            "on_budget": lambda budget: out.report(*reports.budget(budget)),
        }


def _command(name: str, summary: str) -> Callable[..., None]:
    def command(
        source: ModelSource,
        flags: BuildFlags,
        place: Place,
        samples: Samples = None,
        replay: Replay = None,
        failures: Failures = None,
        html: Html = None,
        as_json: Json = False,
    ) -> None:
        with console(as_json) as out:
            out.report([], {"passed": False, "samples": 0, "wrong_bytes": None, "cycles": None})
            board, settings = place.resolve(flags, out)
            Documents(html=html).claim(out)
            model = load(source, out)
            run = (tinykiln.flash if name == "flash" else tinykiln.validate)(
                model,
                board,
                samples=samples,
                replay=replay,
                failures=failures,
                **settings,
            )
            out.report(*reports.validation(run.validation, board))
            out.report([], run.budget.as_dict() | {"passed": run.passed})
            if html:
                untimed = replace(flags.options(), max_cycles=None)
                page = tinykiln.report(model, board, options=untimed)
                Documents(html=html).write(page.with_run(run.budget, run.validation), out)
            run.require()

    command.__name__, command.__doc__ = name, summary
    return takes_model(takes_build_flags(takes("place", Place)(command)))


flash = _command("flash", "Build, gate, program a board, and validate it.")
validate = _command("validate", "Compare a running board with the host reference.")


@takes_model
@takes_build_flags
@takes("place", Place)
def profile(source: ModelSource, flags: BuildFlags, place: Place, as_json: Json = False) -> None:
    """Show time, RAM and flash by layer, on a running board."""
    with console(as_json) as out:
        board, settings = place.resolve(flags, out)
        result = tinykiln.profile(load(source, out), board, **settings)
        out.report(_by_layer(result, board.name), result.as_dict())


def _by_layer(result: "tinykiln.Profile", board: str) -> list[str]:
    from tinykiln.conversion.accuracy.report import table

    def row(name: str, cycles: int, ram: int, flash: int) -> tuple[str, ...]:
        time = f"{cycles / result.clock_hz * 1e3:.3f}", f"{cycles / max(result.cycles, 1):.1%}"
        return name, f"{cycles:,}", *time, f"{ram:,}", f"{flash:,}"

    layers, mark = result.layers, "" if result.measured else "est. "
    ram = max((each.ram_bytes for each in layers), default=0)
    rows = [
        ("layer", f"{mark}cycles", f"{mark}ms", "share", "RAM", "flash"),
        *(row(each.name, each.cycles, each.ram_bytes, each.flash_bytes) for each in layers),
        row("all", result.cycles, ram, sum(each.flash_bytes for each in layers)),
    ]
    if result.measured:
        origin = "from its own counter" + (
            f", emulated by {result.emulator}" * bool(result.emulator)
        )
    elif result.emulator:
        origin = f"the compiler's estimate, since {result.emulator} does not model time"
    else:
        origin = "the compiler's estimate, since its firmware counts no cycles by layer"
    return [f"Time on {board} at {result.clock_hz / 1e6:g} MHz: {origin}", *table(rows)]
