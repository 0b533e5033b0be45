"""The benchmark's figures as Markdown tables."""

import statistics
from collections.abc import Mapping
from typing import NamedTuple

from benchmarks.pages import markdown_table

#: The columns of a file of peers, and their titles.
COLUMNS = {
    "m4_chip_cycles": "M4 cycles",
    "m7_chip_cycles": "M7 cycles",
    "ram": "RAM",
    "flash": "Flash",
}
#: The same for the Cortex-M55. Only some models have its cycles.
M55_CYCLES = "m55_cycles"
HELIUM_COLUMNS = {M55_CYCLES: "M55 cycles", "ram": "RAM", "flash": "Flash"}
#: The models of the README's table.
_HEADLINES = {
    "ad": "MLPerf Tiny anomaly detection",
    "kws": "MLPerf Tiny keyword spotting",
    "ic": "MLPerf Tiny image classification",
    "vww": "MLPerf Tiny visual wake words",
}
_TIMES = "\N{MULTIPLICATION SIGN}"
#: The estimate is held to its bound only on models that take more cycles than this.
LEAST_ESTIMATED_CYCLES = 10_000

#: Others' figures, by model and then by column.
Published = Mapping[str, Mapping[str, int]]


class Figures(NamedTuple):
    """One plan of one model, on one modelled chip."""

    cycles: int
    estimate: int
    ram: int
    flash: int
    wrong_bytes: int

    @property
    def estimate_error(self) -> float:
        return self.estimate / self.cycles - 1

    @property
    def columns(self) -> dict[str, int]:
        """As the Cortex-M55's table has them."""
        return dict(zip(HELIUM_COLUMNS, (self.cycles, self.ram, self.flash), strict=True))


class BothChips(NamedTuple):
    m4: Figures
    m7: Figures

    @property
    def columns(self) -> dict[str, int]:
        values = (self.m4.cycles, self.m7.cycles, self.m4.ram, self.m4.flash)
        return dict(zip(COLUMNS, values, strict=True))


def gains(
    results: Mapping[str, BothChips | Figures], peers: Published
) -> dict[str, dict[str, float]]:
    """The peer's figures over ours, for each model that has a peer."""
    return {
        name: {column: peers[name][column] / ours for column, ours in result.columns.items()}
        for name, result in results.items()
        if name in peers
    }


def _means(ratios: Mapping[str, Mapping[str, float]]) -> list[str]:
    """The geometric mean of each column."""
    columns = zip(*(each.values() for each in ratios.values()), strict=True)
    return [f"{statistics.geometric_mean(column):.2f}{_TIMES}" for column in columns]


def _cells(result: BothChips | Figures, ratios: Mapping[str, float] | None) -> list[str]:
    """Each figure, and after it any gain on the peer."""
    cells = []
    for column, value in result.columns.items():
        gain = f" ({ratios[column]:.2f}{_TIMES})" if ratios else ""
        cells.append(f"{value:,}{gain}")
    return cells


def default_plans(
    results: Mapping[str, BothChips], smallest: Mapping[str, Figures], peers: Published
) -> str:
    """`smallest` has each model's plan with the least RAM, on the Cortex-M4."""
    ratios = gains(results, peers)
    rows = []
    for name, result in results.items():
        cells = [name, *_cells(result, ratios.get(name))]
        slowdown = smallest[name].cycles / result.m4.cycles - 1
        rows.append([*cells, f"{smallest[name].ram:,} ({slowdown:+.0%})"])
    if ratios:
        rows.append(["Geometric mean", *_means(ratios), ""])
    return markdown_table(["Model", *COLUMNS.values(), "Least RAM (cycles)"], rows)


def headline(results: Mapping[str, BothChips], peers: Published) -> str:
    ratios = gains(results, peers)
    rows = []
    for name, title in _HEADLINES.items():
        if name in ratios:
            speeds = [
                f"{ratios[name][each]:.2f}{_TIMES}" for each in ("m4_chip_cycles", "m7_chip_cycles")
            ]
            rows.append([title, *speeds, f"{results[name].m4.ram:,}", f"{peers[name]['ram']:,}"])
    m4, m7, ram, _ = _means(ratios)
    rows.append([f"Geometric mean of {len(ratios)} models", m4, m7, f"{ram} less", ""])
    titles = ["Model", "Faster on M4", "Faster on M7", "RAM, in bytes", "Theirs"]
    return markdown_table(titles, rows)


def helium_plans(results: Mapping[str, Figures], peers: Published) -> str:
    ratios = gains(results, peers)
    rows = [
        [name, *_cells(result, ratios.get(name)), f"{result.estimate_error:+.1%}"]
        for name, result in results.items()
    ]
    if ratios:
        rows.append(["Geometric mean", *_means(ratios), ""])
    return markdown_table(["Model", *HELIUM_COLUMNS.values(), "Estimate"], rows)


def helium_headline(results: Mapping[str, Figures], peers: Published) -> dict[str, str]:
    """The Cortex-M55's cells of the README's table, by how the names of their rows begin."""
    ratios = gains(results, peers)
    cells = {
        title: f"{ratios[name][M55_CYCLES]:.2f}{_TIMES}"
        for name, title in _HEADLINES.items()
        if name in ratios
    }
    speed, _, _ = _means(ratios)
    return cells | {"Geometric mean": f"{speed} ({len(ratios)} models)"}


def against_records(fastest: Mapping[str, BothChips], records: Published) -> str:
    rows = []
    for name, result in fastest.items():
        for chip, ours in result._asdict().items():
            record = records[name][f"{chip}_chip_cycles"]
            cycles = f"{ours.cycles:,} ({record / ours.cycles:.2f}{_TIMES})"
            figures = [f"{record:,}", cycles, f"{ours.ram:,}", f"{ours.flash:,}"]
            rows.append([f"{name} on the {chip.upper()}", *figures])
    return markdown_table(["Model", "Record", "Our cycles", "RAM", "Flash"], rows)


def estimates(results: Mapping[str, BothChips]) -> str:
    rows = []
    for name, result in results.items():
        cells = [name]
        for each in result:
            cells += [f"{each.cycles:,}", f"{each.estimate_error:+.1%}"]
        rows.append(cells)
    return markdown_table(["Model", "M4 cycles", "Estimate", "M7 cycles", "Estimate"], rows)


def range_of_estimates(results: Mapping[str, BothChips]) -> str:
    rows = []
    for chip in BothChips._fields:
        runs: list[Figures] = [getattr(result, chip) for result in results.values()]
        errors = [each.estimate_error for each in runs if each.cycles > LEAST_ESTIMATED_CYCLES]
        if errors:
            spread = (min(errors), statistics.median(errors), max(errors))
            rows.append([chip.upper(), str(len(errors)), *(f"{each:+.1%}" for each in spread)])
    models = f"Models of over {LEAST_ESTIMATED_CYCLES:,} cycles"
    return markdown_table(["Chip", models, "Lowest error", "Median", "Highest"], rows)
