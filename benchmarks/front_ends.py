"""What one frame of each front end takes on each modelled core, beside TFLite Micro's.

    python -m benchmarks.front_ends [--write]

The frame is full-scale noise, and the RV32 column counts instructions. TFLite Micro's row is its
library at commit 90b983c, with the same settings and final scaling, on the same modelled chips. It
is the best of GCC 12.2's `-O2` and `-Ofast`, and 1% of it is the copying of samples, which our rows
leave out.
"""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.pages import markdown_table, print_or_write
from benchmarks.recorded import CORES, Costs, costs_of
from tinykiln.features.graph import front_end_graph
from tinykiln.features.settings import FRONT_END_KINDS, FrontEnd
from tinykiln.model.graph import Graph

#: The chip cycles of TFLite Micro's micro frontend library, by core.
TFLM_CYCLES = {"cortex-m4": 114_053, "cortex-m7": 76_398}
#: The quantization of the inputs of micro_speech and microWakeWord.
_SCALE = 26 / 255
_ZERO_POINT = -128
_CORE_TITLES = ("M4", "M7", "M55", "M0+", "AVR", "RV32")


def graph_of(front_end: FrontEnd) -> Graph:
    return front_end_graph(front_end, _SCALE, _ZERO_POINT)


def partial_front_ends() -> Iterator[Graph]:
    """Front ends that stop after each operator in turn, so that a fit can tell those apart."""
    for front_end in (
        FrontEnd.of("microfrontend"),
        FrontEnd.of("microfrontend", 8000, frame_ms=8, bands=12),
        FrontEnd.of("mfcc", 8000),
        FrontEnd.of("mfcc", 4000, bands=20),
    ):
        graph = graph_of(front_end)
        for count, node in enumerate(graph.nodes, 1):
            if node.kind not in ("MUL", "MINIMUM", "MAXIMUM"):
                yield replace(graph, nodes=graph.nodes[:count], outputs={"end": node.outputs[0]})


def table() -> str:
    rows = []
    for kind in FRONT_END_KINDS:
        graph = graph_of(FrontEnd.of(kind))
        measured: dict[str, Costs] = {core: costs_of(graph, core) for core in CORES}
        m4 = measured["cortex-m4"]
        figures = [*(each.cycles for each in measured.values()), m4.ram, m4.flash]
        rows.append([f"`{kind}`", *(f"{figure:,}" for figure in figures)])
    theirs = [f"{TFLM_CYCLES[core]:,}" if core in TFLM_CYCLES else "" for core in CORES]
    rows.append(["TFLite Micro's micro frontend", *theirs, "", ""])
    return markdown_table(["Front end", *_CORE_TITLES, "RAM", "Flash"], rows)


if __name__ == "__main__":
    print_or_write(__doc__, "front ends", table)
