"""What one inference takes on an emulated AVR, Cortex-M0+ or RV32 core.

python -m benchmarks.small_cores TARGET MODEL.tflite... [--functions] [--write]
"""

import argparse
import math
from pathlib import Path

import numpy as np

from benchmarks.pages import ROOT, markdown_table, write_section
from benchmarks.small_machines import Avr, CortexM0Plus, Rv32imac, SmallMachine
from tests.support.builder import random_inputs
from tinykiln.cpus import AVR, CORTEX_M0PLUS, GENERIC
from tinykiln.engines import Library, compile_graph
from tinykiln.errors import GateError
from tinykiln.model.graph import Graph, read
from tinykiln.model.layers import Filter
from tinykiln.model.operators import lower
from tinykiln.model.reference import Reference

CORES = {"cortex-m0plus": CORTEX_M0PLUS, "rv32imac": GENERIC}
CORES |= dict.fromkeys(Avr.CHIPS, AVR)
_FUNCTIONS_SHOWN = 14


def counting_machine(target: str, library: Library) -> SmallMachine:
    if target in Avr.CHIPS:
        return Avr(library, target, ["-Os"])
    machine_class = Rv32imac if target == "rv32imac" else CortexM0Plus
    machine = machine_class(library, ["-O2"])
    machine.count_blocks()
    return machine


def _macs(graph: Graph) -> int:
    filters = (layer for layer in lower(graph) if isinstance(layer, Filter))
    return sum(layer.weights.size * math.prod(layer.target[:2]) for layer in filters)


def measured_row(target: str, name: str, graph: Graph, functions: bool) -> list[str]:
    """Runs a model and gives its row of the table, provided that every output byte is right."""
    library = compile_graph(graph, CORES[target])
    machine = counting_machine(target, library)
    (sample,) = random_inputs(graph, 1)
    outputs = machine.run(sample)
    expected = Reference(graph).run(sample)
    wanted = [expected[tensor].ravel() for tensor in graph.outputs.values()]
    if not all(map(np.array_equal, outputs, wanted)):
        raise GateError(f"{name} gives wrong bytes on {target}")
    if functions:
        print(name)
        for function, share in machine.profile.most_common(_FUNCTIONS_SHOWN):
            print(f"  {function:<22.22}{share:>13,}")
    cost = machine.profile.total()
    return [
        name,
        f"{cost:,}",
        f"{cost / max(_macs(graph), 1):.2f}",
        f"{library.cycles / cost - 1:+.0%}",
        f"{machine.flash_bytes:,}",
        f"{library.arena_bytes + machine.stack_bytes:,}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=CORES)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--functions", action="store_true", help="show the costliest functions")
    parser.add_argument("--write", action="store_true", help="put the table in the manual")
    options = parser.parse_args()
    unit = "Instructions" if options.target == "rv32imac" else "Cycles"
    rows = [
        measured_row(options.target, model.stem, read(model), options.functions)
        for model in options.models
    ]
    table = markdown_table(["Model", unit, "A MAC", "Estimate", "Flash", "RAM"], rows)
    print(table)
    if options.write:
        write_section(ROOT / "docs" / "performance.md", options.target, table)


if __name__ == "__main__":
    main()
