"""`monitor`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import tinykiln
from tinykiln.api.options import BuildOptions
from tinykiln.apps.options import MonitorOptions
from tinykiln.cli import reports
from tinykiln.cli.command import Subcommand
from tinykiln.cli.console import Console
from tinykiln.cli.options import (
    BOARD,
    Emulate,
    ModelSource,
    Port,
    output_option,
    reporting_inaccuracy,
)
from tinykiln.cli.project import Defaults
from tinykiln.cli.unused import Unused, Values
from tinykiln.conversion.options import ConvertOptions
from tinykiln.errors import InputError
from tinykiln.options import FilePath, Heading, Number, Option, declared_by

_Recordings = Annotated[
    Path | None,
    Option(Heading.SWEEP, FilePath("PATH"), "Labelled sound, logs or frames to play on the host."),
]
_Rate = Annotated[
    float | None,
    Option(Heading.SWEEP, Number("HZ", "50"), "Their readings or frames a second."),
]
_Plot = Annotated[Path | None, Option(Heading.SWEEP, FilePath("FILE.svg"), "Plot the result.")]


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
    recordings: _Recordings = None,
    rate: _Rate = None,
    plot: _Plot = None,
) -> None:
    """Turn a model's outputs into decisions, or choose a threshold.

    It writes the C that decides, runs that on a board, or counts misses and false alarms at a range
    of thresholds.
    """
    from tinykiln.api.monitor import with_room_for_monitor

    if (output and board) or not (output or board or recordings):
        raise InputError(
            "monitor takes either -o or --board, or --recordings",
            hint="-o DIR writes the C, --board runs the frames of --data on a board, and "
            "--recordings counts misses and false alarms.",
        )
    target = None if board is None else tinykiln.load_board(board)
    with reporting_inaccuracy(out):
        model = tinykiln.load_model(source.model, source.data, source.conversion)
        if target is not None:
            model = with_room_for_monitor(model, target, settings, options)
    out.report(*reports.accuracy(model, verbose=out.verbose))
    if recordings is not None:
        sweep = tinykiln.sweep_thresholds(
            model,
            recordings,
            settings=settings,
            conversion=_for_reading(source.conversion),
            rate=rate,
            plot_file=plot,
        )
        out.report(*_sweep(sweep, settings.threshold))
        if plot is not None:
            out.report([f"Plotted in {plot}"], {"plot": str(plot)})
    if output is not None:
        written = tinykiln.export_monitor(model, output, settings=settings, name=options.name)
        out.report(*reports.files(written))
    if target is not None:
        result = tinykiln.watch(
            model, target, settings=settings, options=options, port=port, emulate=emulate
        )
        out.report(*reports.budget(result.budget))
        out.report(*_watched(result, target.name))
        result.require()


def _for_reading(conversion: ConvertOptions) -> ConvertOptions:
    """The options that say how the recordings are read. The model has had the others."""
    return ConvertOptions(
        label_column=conversion.label_column,
        ignore_column=conversion.ignore_column,
        resize=conversion.resize,
    )


def _sweep(sweep: "tinykiln.Sweep", chosen: float | None) -> reports.Section:
    first = sweep.points[0]
    lines = [
        f"Detecting {', '.join(sweep.detected[:12])}: {first.events:,} events, "
        f"and {first.hours:.3g} hours in which an alarm could be false",
        f"  {sweep.frames_per_second:.3g} invokes a second; the {sweep.quiet_period} after each "
        "detection are ignored",
        "  threshold      missed       false alarms an hour",
    ]
    points = []
    for point in sweep.points:
        share = point.missed_share
        rate = point.false_alarms_per_hour
        missed = "-" if share is None else f"{share:.1%}"
        hourly = "-" if rate is None else f"{rate:,.1f}"
        lines.append(
            f"  {point.threshold:<9g} {missed:>7} {f'({point.misses:,})':<9} {hourly:>10} "
            f"({point.false_alarms:,}){'   <- --threshold' if point.threshold == chosen else ''}"
        )
        points.append(asdict(point) | {"missed_share": share, "false_alarms_per_hour": rate})
    if first.hours and any(point.false_alarms == 0 for point in sweep.points):
        # With none seen, a Poisson process has this rate or less at 95% confidence.
        bound = -math.log(0.05) / first.hours
        lines.append(
            f"  No false alarm in this time shows only that there are under {bound:,.1f} an hour."
        )
    if best := sweep.suggested:
        lines.append(
            f"--threshold {best.threshold:g} makes the fewest mistakes here. "
            "Give it with -o DIR to write the C."
        )
    return lines, {
        "suggested_threshold": best.threshold if best else None,
        "detected": sweep.detected,
        "frames_per_second": sweep.frames_per_second,
        "quiet_period": sweep.quiet_period,
        "thresholds": points,
    }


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
    unused = {}
    if "recordings" not in values:
        unused = dict.fromkeys(("rate", "plot"), "goes with --recordings")
    if "output" in values or ("recordings" in values and "board" not in values):
        for_a_board = [*declared_by(BuildOptions), "port", "emulate"]
        for_a_board.remove("name")
        unused |= dict.fromkeys(
            for_a_board, "goes with --board, since no firmware is built without it"
        )
    return unused


def _narrow_defaults(defaults: Defaults) -> None:
    if "output" in defaults.flags or "recordings" in defaults.flags:
        defaults.leave_out("board")


MONITOR = Subcommand(
    monitor,
    unused=_unused,
    narrow_defaults=_narrow_defaults,
    runs_firmware=True,
    programs_board=True,
)
