"""Modelled chip cycles, RAM and flash of each `.tflite` in some folders, as Markdown tables.

    python -m benchmarks.models FOLDER... [--peers peers.tsv | --estimates] [--helium] [--write]

Each library is built by GCC 12.2 with `-O2` and hard float, and runs one inference on a seeded
random input, in Unicorn or, for the M55, in QEMU. Its outputs are compared with the reference. RAM
is the arena and the deepest stack. Flash is code and constants, without start-up or serial code.

`benchmarks/peers.tsv` holds TFLite Micro 90b983c with CMSIS-NN 99f736a under the same rules, behind
the same C API: a release build with only the model's operators, int8-only registrations, the better
of `-O2` and `-Ofast`, and the smallest arena that allocates. Its RAM includes static data. For the
M55, CMSIS-NN is built by Clang 19 at `-Ofast` with `KERNELS_OPTIMIZED_FOR_SPEED`, and nine of the
models have a figure. `make bench` does not rebuild the peer.
"""

import argparse
import csv
import sys
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import chart, tables
from benchmarks.measure import measure
from benchmarks.pages import ROOT, write_column, write_section
from benchmarks.tables import BothChips, Figures, Published
from tinykiln.cpus import CORTEX_M4, CORTEX_M7, CORTEX_M55, Cpu, cpu_named
from tinykiln.errors import InputError, TinykilnError
from tinykiln.model.graph import read
from tinykiln.tools import catalog
from tinykiln.tools.install import install

#: The fastest published results of MLPerf Tiny on the two chips, in cycles.
_RECORDS = Path(__file__).with_name("records.tsv")
#: The plans that are set against the records have 300 KiB of RAM, of which the stack needs some.
_RECORD_ARENA_BYTES = 298 * 1024
_TOOLS = (catalog.ARM_GCC, catalog.HOST_GCC, catalog.LLVM_MCA, catalog.LLVM_OBJDUMP, catalog.QEMU)
_PERFORMANCE_PAGE = ROOT / "docs/performance.md"
_README = ROOT / "README.md"
#: In the README's table, the Cortex-M55 comes after the model, the M4 and the M7.
_HELIUM_COLUMN = 3
_CHART = ROOT / "docs/images/performance.svg"


def _figures(path: Path, cpu_name: str, goal: Mapping[str, Any]) -> Figures | str:
    """The figures, or the reason why the model is refused."""
    try:
        result = measure(read(path), cpu_named(cpu_name), **goal)
    except InputError as error:
        return error.message
    estimate = result.library.cycles or 0
    return Figures(result.chip_cycles, estimate, result.ram, result.flash, result.wrong_bytes)


class _Measurer:
    """Measures models in several processes, and keeps count of their wrong output bytes."""

    def __init__(self, folders: Sequence[Path]) -> None:
        found = [path for folder in folders for path in sorted(folder.rglob("*.tflite"))]
        self.paths = {path.stem: path for path in found}
        self.wrong_bytes = 0

    def on_chip(self, cpu: Cpu, names: Iterable[str], **goal: Any) -> dict[str, Figures]:
        """Leaves out the models that are not there, and those that are refused."""
        paths = {name: self.paths[name] for name in names if name in self.paths}
        results = {}
        with ProcessPoolExecutor() as pool:
            # A `Cpu` is equal only to itself, so its name is what goes to the other processes.
            outcomes = pool.map(partial(_figures, cpu_name=cpu.name, goal=goal), paths.values())
            for name, outcome in zip(paths, outcomes, strict=True):
                if isinstance(outcome, str):
                    print(f"{name} was refused: {outcome}", file=sys.stderr)
                else:
                    results[name] = outcome
                    self.wrong_bytes += outcome.wrong_bytes
        return results

    def on_both(self, names: Iterable[str], **goal: Any) -> dict[str, BothChips]:
        m4 = self.on_chip(CORTEX_M4, names, **goal)
        m7 = self.on_chip(CORTEX_M7, m4, **goal)
        return {name: BothChips(m4[name], m7[name]) for name in m7}


def _read_published(path: Path, columns: Sequence[str], having: str | None = None) -> Published:
    """With `having`, it leaves out the models that have no figure in that column."""
    try:
        table = csv.DictReader(path.read_text("utf-8-sig").splitlines(), delimiter="\t")
        rows = [row for row in table if having is None or row.get(having)]
        return {row["model"]: {key: int(row[key]) for key in columns} for row in rows}
    except (OSError, KeyError, TypeError, ValueError) as error:
        hint = f"It needs the columns model, {', '.join(columns)}, separated by tabs."
        raise InputError(f"cannot read {path}: {error}", hint=hint) from None


def _report_estimates(bench: _Measurer, write: bool) -> None:
    results = bench.on_both(bench.paths)
    summary = tables.range_of_estimates(results)
    print(tables.estimates(results), summary, sep="\n\n")
    if write and not bench.wrong_bytes:
        write_section(_PERFORMANCE_PAGE, "estimates", summary)


def _require_models(bench: _Measurer, peers: Published) -> None:
    missing = [name for name in peers if name not in bench.paths]
    if missing:
        raise InputError(f"--write needs every model of the peers, and lacks {', '.join(missing)}")


def _report_plans(bench: _Measurer, peers: Published, chart_path: Path | None, write: bool) -> None:
    results = bench.on_both(peers or bench.paths)
    if not results:
        raise InputError("none of the models could be measured")
    plans = tables.default_plans(results, bench.on_chip(CORTEX_M4, results, optimize="ram"), peers)
    print(plans, flush=True)
    if not peers:
        return

    records = _read_published(_RECORDS, ("m4_chip_cycles", "m7_chip_cycles"))
    fastest = bench.on_both(records, optimize="speed", max_arena=_RECORD_ARENA_BYTES)
    against_records = tables.against_records(fastest, records)
    if fastest:
        print(f"\n{against_records}")
    if chart_path:
        chart.draw(tables.gains(results, peers), chart_path)
    if write and not bench.wrong_bytes:
        write_section(_PERFORMANCE_PAGE, "plans", plans)
        write_section(_PERFORMANCE_PAGE, "records", against_records)
        write_section(_README, "headline", tables.headline(results, peers))
        chart.draw(tables.gains(results, peers), _CHART)


def _write_helium(results: Mapping[str, Figures], peers: Published) -> None:
    write_section(_PERFORMANCE_PAGE, "helium", tables.helium_plans(results, peers))
    cells = tables.helium_headline(results, peers)
    write_column(_README, "headline", _HELIUM_COLUMN, "Faster on M55", cells)


def _report(arguments: argparse.Namespace) -> int:
    """Prints the tables that are asked for, and gives the number of wrong output bytes."""
    peers: Published = {}
    helium_peers: Published = {}
    if arguments.peers:
        helium_columns = list(tables.HELIUM_COLUMNS)
        helium_peers = _read_published(arguments.peers, helium_columns, having=tables.M55_CYCLES)
        if arguments.helium and not helium_peers:
            raise InputError(f"{arguments.peers} has no figures in a column {tables.M55_CYCLES}")
        if arguments.helium:
            peers = helium_peers
        else:
            peers = _read_published(arguments.peers, list(tables.COLUMNS))
    bench = _Measurer(arguments.folders)
    if not any(name in bench.paths for name in peers or bench.paths):
        folders = ", ".join(map(str, arguments.folders))
        raise InputError(f"there is no .tflite file to measure in {folders}")
    if arguments.write:
        _require_models(bench, peers)
    install(_TOOLS)
    if arguments.estimates:
        _report_estimates(bench, arguments.write)
        return bench.wrong_bytes

    # This comes first, so that a wrong byte on any core keeps every table from being written.
    helium = bench.on_chip(CORTEX_M55, helium_peers or peers or bench.paths)
    if helium:
        print(tables.helium_plans(helium, helium_peers), flush=True)
    elif arguments.helium:
        raise InputError("none of the models could be measured")
    if not arguments.helium:
        print()
        _report_plans(bench, peers, arguments.chart, arguments.write)
    if arguments.write and helium and helium_peers and not bench.wrong_bytes:
        _write_helium(helium, helium_peers)
    return bench.wrong_bytes


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=lambda text: Path(text) if text else None)
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--peers", type=Path, help="measure only its models, and give the ratios")
    kind.add_argument("--estimates", action="store_true", help="give the estimates' errors")
    parser.add_argument("--helium", action="store_true", help="measure only the Cortex-M55")
    parser.add_argument("--chart", type=Path, help="draw the ratios in this file")
    parser.add_argument("--write", action="store_true", help="update the manual and the README")
    arguments = parser.parse_args()
    if not all(arguments.folders) or (arguments.chart and not arguments.peers):
        parser.error("give a folder of models, and for a chart the peers too")
    if arguments.write and not (arguments.peers or arguments.estimates):
        parser.error("--write goes with --peers or --estimates")
    if arguments.helium and (arguments.estimates or arguments.chart):
        parser.error("--helium goes with neither --estimates nor --chart")
    return arguments


def main() -> int:
    try:
        wrong_bytes = _report(_parse_arguments())
    except TinykilnError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.status
    print("\nCycles are modelled. The M4's and M7's include their chips' stalls for flash.")
    print(f"The M55's leave slow flash out. Wrong output bytes: {wrong_bytes}.")
    return int(wrong_bytes > 0)


if __name__ == "__main__":
    raise SystemExit(main())
