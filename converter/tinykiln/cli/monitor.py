"""`monitor`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import tinykiln
from tinykiln.api.options import BuildOptions
from tinykiln.apps.options import MonitorOptions
from tinykiln.cli import reports
from tinykiln.cli.command import Subcommand
from tinykiln.cli.console import Console
from tinykiln.cli.options import BOARD, Emulate, ModelSource, Port, output_option
from tinykiln.cli.project import Defaults
from tinykiln.cli.unused import Unused, Values
from tinykiln.errors import InputError
from tinykiln.options import declared_by


def monitor(
    out: Console,
    source: ModelSource,
    options: BuildOptions,
    settings: MonitorOptions,
    output: Annotated[
        Path | None, output_option("DIR", "Write the C beside an exported model.")
    ] = None,
    board: Annotated[str | None, BOARD] = None,
    port: Port = None,
    emulate: Emulate = False,
) -> None:
    """Add box decoding and status queues to a model: as C, or on a board."""
    if output is not None and board is None:
        model = source.load(out)
        written = tinykiln.export_monitor(model, output, settings=settings, name=options.name)
        out.report(*reports.files(written))
    elif board is not None and output is None:
        target = tinykiln.load_board(board)
        result = tinykiln.watch(
            source.load(out), target, settings=settings, options=options, port=port, emulate=emulate
        )
        out.report(*reports.budget(result.budget))
        out.report(*_watched(result, target.name))
        result.require()
    else:
        raise InputError(
            "monitor takes either -o or --board",
            hint="-o DIR writes the C, and --board runs the frames of --data on a board.",
        )


def _watched(result: "tinykiln.Watched", board: str) -> reports.Section:
    where = f"{board}, emulated by {result.emulator}" if result.emulator else board
    same = len(result.reports) - len(result.wrong_frames)
    lines = [
        f"Behaviours reported by {where}",
        *(f"  frame {frame:5}  {behaviour}" for frame, behaviour in result.behaviours),
        f"  {same:,} of {len(result.reports):,} frames gave the very report that the host does",
    ]
    return lines, {
        "passed": result.passed,
        "wrong_frames": result.wrong_frames,
        "emulated": result.emulator is not None,
        "statuses": result.monitor.behaviours,
        "frames": [asdict(report) for report in result.reports],
    }


def _unused(values: Values) -> Unused:
    if "output" not in values:
        return {}
    for_a_board = [*declared_by(BuildOptions), "port", "emulate"]
    for_a_board.remove("name")
    return dict.fromkeys(for_a_board, "goes with --board, since -o writes only the monitor's C")


def _narrow_defaults(defaults: Defaults) -> None:
    if "output" in defaults.flags:
        defaults.leave_out("board")


MONITOR = Subcommand(
    monitor,
    unused=_unused,
    narrow_defaults=_narrow_defaults,
    runs_firmware=True,
    programs_board=True,
)
