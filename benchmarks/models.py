"""Modelled cycles, RAM and flash of each `.tflite` in a folder, as a Markdown table.

python -m benchmarks.models FOLDER [--peers peers.tsv] [--chart chart.svg]
"""

import argparse
import csv
import statistics
import sys
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import Measurement, measure
from tinykiln.cpus import CORTEX_M4, CORTEX_M7
from tinykiln.errors import InputError, TinykilnError
from tinykiln.model.graph import read
from tinykiln.tools import catalog
from tinykiln.tools.install import install

_FIGURES = {"m4_cycles": "M4 cycles", "m7_cycles": "M7 cycles", "ram": "RAM", "flash": "Flash"}


class Result(NamedTuple):
    m4: Measurement
    m7: Measurement
    #: On the Cortex-M4, with `--optimize ram`.
    smallest: Measurement

    @property
    def figures(self) -> dict[str, int]:
        values = (self.m4.chip_cycles, self.m7.chip_cycles, self.m4.ram, self.m4.flash)
        return dict(zip(_FIGURES, values, strict=True))


def _run(path: Path) -> Result | str:
    try:
        graph, m4 = read(path), CORTEX_M4
        return Result(
            measure(graph, m4), measure(graph, CORTEX_M7), measure(graph, m4, optimize="ram")
        )
    except InputError as error:
        return error.message


def _read_peers(path: Path) -> dict[str, dict[str, int]]:
    try:
        rows = csv.DictReader(path.read_text("utf-8-sig").splitlines(), delimiter="\t")
        return {row["model"]: {key: int(row[key]) for key in _FIGURES} for row in rows}
    except (OSError, KeyError, TypeError, ValueError) as error:
        hint = f"It needs the columns model, {', '.join(_FIGURES)}, separated by tabs."
        raise InputError(f"cannot read {path}: {error}", hint=hint) from None


def _row(name: str, result: Result, gains: Mapping[str, float]) -> str:
    cells = [
        f"{value:,}" + (f" ({gains[key]:.2f}x)" if gains else "")
        for key, value in result.figures.items()
    ]
    slowdown = result.smallest.chip_cycles / result.m4.chip_cycles - 1
    cells += [f"{result.smallest.ram:,} ({slowdown:+.0%})"]
    return f"| {name} | {' | '.join(cells)} |"


def _chart(gains: Mapping[str, Mapping[str, float]], path: Path) -> None:
    import matplotlib as mpl
    from matplotlib.figure import Figure

    titles = {"m4_cycles": "faster on M4", "m7_cycles": "faster on M7", "ram": "less RAM"}
    figure = Figure(figsize=(9, 1 + 0.26 * len(gains)), layout="constrained")
    panels = figure.subplots(1, len(titles), sharey=True)
    for panel, (key, title) in zip(panels, titles.items(), strict=True):
        bars = panel.barh(list(gains), [each[key] for each in gains.values()], color="#b5532a")
        panel.bar_label(bars, fmt="%.1f", padding=2)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=f"times {title}", xticks=[1], xticklabels=["TFLite Micro + CMSIS-NN"])
        panel.spines[["top", "right"]].set_visible(False)
        panel.margins(x=0.12)
    panels[0].invert_yaxis()
    figure.supxlabel("Modelled cores, not boards", fontsize="small")
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(path, metadata={"Date": None})


def _report(folder: Path, peers: Mapping[str, Mapping[str, int]], chart: Path | None) -> int:
    paths = {path.stem: path for path in sorted(folder.rglob("*.tflite"))}
    names = [name for name in peers or paths if name in paths]
    if not names:
        raise InputError(f"there is no .tflite file to measure in {folder}")
    install([catalog.ARM_GCC, catalog.HOST_GCC, catalog.LLVM_MCA])
    print(f"| Model | {' | '.join(_FIGURES.values())} | Least RAM (cycles) | Cached |")
    print("|---|" + "---:|" * (len(_FIGURES) + 2))
    gains, wrong = {}, 0
    with ProcessPoolExecutor() as pool:
        for name, result in zip(names, pool.map(_run, map(paths.get, names)), strict=True):
            if isinstance(result, str):
                print(f"{name} was refused: {result}", file=sys.stderr)
                continue
            gains[name] = {k: peers[name][k] / v for k, v in result.figures.items() if peers}
            print(_row(name, result, gains[name]), flush=True)
            wrong += sum(measurement.wrong_bytes for measurement in result)
    if peers and gains:
        means = (statistics.geometric_mean(g[key] for g in gains.values()) for key in _FIGURES)
        print(f"| Geometric mean | {' | '.join(f'{mean:.2f}x' for mean in means)} | | |")
        if chart:
            _chart(gains, chart)
    print(f"\nCycles are modelled. Wrong output bytes: {wrong}.")
    return int(wrong > 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text) if text else None)
    parser.add_argument("--peers", type=Path, help="measure only its models, and give the ratios")
    parser.add_argument("--chart", type=Path, help="draw the ratios in this file")
    arguments = parser.parse_args()
    if not arguments.folder or (arguments.chart and not arguments.peers):
        parser.error("give a folder of models, and for a chart the peers too")
    try:
        peers = _read_peers(arguments.peers) if arguments.peers else {}
        return _report(arguments.folder, peers, arguments.chart)
    except TinykilnError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.status


if __name__ == "__main__":
    raise SystemExit(main())
