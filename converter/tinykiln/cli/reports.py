"""Results as lines for people and as fields for `--json`."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tinykiln import Board, Budget, Explanation, Model, Validation
    from tinykiln.conversion.accuracy import AccuracyReport

#: One part of a command's report: its lines, and its fields.
Section = tuple[list[str], Mapping[str, object]]


def accuracy(model: "Model", *, verbose: bool) -> Section:
    """What quantizing cost, if the model was quantized for this command."""
    if model.report is None:
        return [], {}
    return quantization(model.report, verbose=verbose)


def quantization(report: "AccuracyReport", *, verbose: bool) -> Section:
    lines = report.summary(in_full=verbose)
    if verbose:
        lines += report.details()
    return lines, {"accuracy": report.as_dict()}


def budget(result: "Budget") -> Section:
    lines = [f"Memory on {result.target}, in bytes" + ("" if result.linked else " (not linked)")]
    width = max(map(len, (*result.memories, "cycles")))
    for memory, usage in result.memories.items():
        parts = ", ".join(f"{part} {size:,}" for part, size in usage.parts.items())
        if usage.reserved:
            parts += f"; {usage.reserved:,} more are reserved"
        lines.append(f"  {memory:{width}} {_share(usage.used, usage.limit)}   {parts}".rstrip())
    if (cycles := result.time.cycles) is not None:
        remark = f"estimated: {result.time.duration}" if result.time.duration else "estimated"
        if result.time.push:
            remark += f", for {result.time.subject}"
        lines.append(f"  {'cycles':{width}} {_share(cycles, result.time.limit):33}   {remark}")
    lines += [f"  {sentence}" for sentence in result.remarks]
    return lines, {"target": result.target, **result.as_dict()}


def _share(used: int, limit: int | None) -> str:
    return f"{used:>11,}" + (f" of {limit:>11,} {used / limit:6.1%}" if limit else "")


def explanation(result: "Explanation") -> Section:
    return str(result).split("\n"), {"explanation": result.as_dict()}


def files(written: Iterable[object]) -> Section:
    paths = [str(path) for path in written]
    return [f"wrote {path}" for path in paths], {"files": paths}


def validation(result: "Validation", board: "Board") -> Section:
    where = f"{board.name}, emulated by {result.emulator}" if result.emulator else board.name
    mark = " (emulated)" if result.emulator else ""
    compared = f"and {result.layers} layer checksums" if result.layers else "alone"
    lines = [
        f"Validation {'passed' if result.passed else 'failed'} on {where}",
        f"  samples      {result.samples}, each by its outputs {compared}",
        "  reference    TFLite Micro's reference kernels, as tinykiln computes them on the host",
        f"  wrong bytes  {result.wrong_bytes:,}",
    ]
    if result.raw:
        lines.insert(2, f"  pushed       {result.raw}")
    if score := result.accuracy:
        rest = f"; --samples {score.available} runs all" if score.samples < score.available else ""
        lines.append(
            f"  accuracy     {score.share:.1%} on the device{mark}: "
            f"{score.correct:,} of {score.samples:,}{rest}"
        )
    if result.cycles is not None:
        time = f"{result.cycles / board.clock_hz * 1e3:.2f} ms at {board.clock_hz / 1e6:g} MHz"
        if result.cycles_from_micros:
            time += ", from micros()"
        lines.append(f"  cycles       {result.cycles:,}, or {time}, {board.port.caches}{mark}")
    if result.stack_peak is not None:
        lines.append(f"  stack peak   {result.stack_peak:,} bytes{mark}")
    return lines, result.as_dict()
