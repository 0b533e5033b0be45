"""Records the modelled costs of a few generated models on each core, for a test to hold.

python -m benchmarks.recorded
"""

import csv
from pathlib import Path
from typing import NamedTuple

from benchmarks.chips import MODELLED
from benchmarks.measure import measure
from benchmarks.small_cores import counting_machine
from tests.support.builder import Builder, random_inputs
from tests.support.unrolled import unrolled_model
from tinykiln.cpus import cpu_named
from tinykiln.engines import compile_graph
from tinykiln.model.graph import Graph, parse

RECORD = Path(__file__).with_suffix(".tsv")
CORES = ("cortex-m4", "cortex-m7", "cortex-m55", "cortex-m0plus", "avr", "rv32imac")


class Costs(NamedTuple):
    #: On the Cortex-M4 and M7, these include the chip's stalls. On RV32, they are instructions.
    cycles: int
    #: The arena and the deepest stack.
    ram: int
    flash: int


def _cnn() -> bytes:
    b = Builder(1)
    x = b.pool(b.conv(b.input((1, 16, 16, 3)), 8, activation="RELU"))
    x = b.conv(x, 16, stride=2, activation="RELU")
    return b.build(b.softmax(b.dense(b.flatten(x), 4)))


def _separable() -> bytes:
    b = Builder(2)
    x = b.conv(b.input((1, 20, 10, 1)), 16, stride=2, activation="RELU")
    for _ in range(2):
        x = b.conv(b.depthwise(x, activation="RELU"), 16, size=1, activation="RELU")
    return b.build(b.dense(b.mean(x), 4))


def _dense() -> bytes:
    b = Builder(3)
    x = b.dense(b.input((1, 64)), 48, activation="RELU")
    return b.build(b.dense(b.dense(x, 16, activation="RELU"), 4))


def _recurrent() -> bytes:
    return unrolled_model(steps=10, seed=4, same_scales=True)


MODELS = {"cnn": _cnn, "separable": _separable, "dense": _dense, "recurrent": _recurrent}


def costs(model: str, core: str) -> Costs:
    return costs_of(parse(MODELS[model]()), core)


def costs_of(graph: Graph, core: str) -> Costs:
    """Compiles a model with the default plan, and runs one inference on an emulated core."""
    if cpu_named(core) in MODELLED:
        measured = measure(graph, cpu_named(core))
        return Costs(measured.chip_cycles, measured.ram, measured.flash)
    library = compile_graph(graph, cpu_named(core))
    machine = counting_machine("atmega1284p" if core == "avr" else core, library)
    machine.run(random_inputs(graph, 1)[0])
    ram = library.arena_bytes + machine.stack_bytes
    return Costs(machine.profile.total(), ram, machine.flash_bytes)


def recorded() -> dict[tuple[str, str], Costs]:
    rows = list(csv.reader(RECORD.read_text().splitlines(), delimiter="\t"))
    return {(model, core): Costs(*map(int, figures)) for model, core, *figures in rows[1:]}


def main() -> None:
    rows = [("model", "core", *Costs._fields)]
    for model in MODELS:
        for core in CORES:
            rows.append((model, core, *map(str, costs(model, core))))
    text = "".join("\t".join(row) + "\n" for row in rows)
    RECORD.write_text(text)
    print(text, end="")


if __name__ == "__main__":
    main()
