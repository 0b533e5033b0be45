"""What one inference takes on an emulated AVR, Cortex-M0+ or RV32 core.

python -m benchmarks.small_cores TARGET MODEL.tflite... [--functions]
"""

import argparse
import math
from pathlib import Path

import numpy as np

from benchmarks.small_machines import Avr, CortexM0Plus, Rv32imac, SmallMachine
from tests.support.builder import random_inputs
from tinykiln.cpus import AVR, CORTEX_M0PLUS, GENERIC
from tinykiln.engines import Library, compile_graph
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


def report(target: str, name: str, graph: Graph, functions: bool) -> bool:
    """Prints a line of the table, and says whether every output byte was right."""
    library = compile_graph(graph, CORES[target])
    machine = counting_machine(target, library)
    (sample,) = random_inputs(graph, 1)
    outputs = machine.run(sample)
    expected = Reference(graph).run(sample)
    wanted = [expected[tensor].ravel() for tensor in graph.outputs.values()]
    exact = all(map(np.array_equal, outputs, wanted))
    cost = machine.profile.total()
    estimate = library.cycles
    print(
        f"{name:<24}{cost:>13,}{cost / max(_macs(graph), 1):>8.2f}{estimate / cost:>10.2f}"
        f"{machine.flash_bytes:>9,}{library.arena_bytes:>9,}{machine.stack_bytes:>7,}"
        f"{'' if exact else '  WRONG'}"
    )
    if functions:
        for function, share in machine.profile.most_common(_FUNCTIONS_SHOWN):
            print(f"  {function:<22.22}{share:>13,}")
    return exact


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=CORES)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--functions", action="store_true", help="show the costliest functions")
    options = parser.parse_args()
    unit = "instructions" if options.target == "rv32imac" else "cycles"
    print(f"{'emulated':<24}{unit:>13}   a MAC  estimate    flash    arena  stack")
    results = [report(options.target, m.stem, read(m), options.functions) for m in options.models]
    return 0 if all(results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
