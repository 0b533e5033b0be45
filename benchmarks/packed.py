"""What packed weights save in constants and cost in cycles, on each modelled or emulated core.

    python -m benchmarks.packed [--pair NAME INT8.tflite INT4.tflite]... [--write]

The generated layers are two Dense ones of 256, 96 and 64 values, and two 3x3 convolutions of 24
channels on 8x8 pixels. The int4 models have the default plan. The others have a limit on flash of
3,000 bytes over their smallest plan.
"""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.measure import measure
from benchmarks.pages import ROOT, markdown_table, write_section
from benchmarks.small_cores import CORES, counting_machine
from tests.support import packed_graphs as kinds
from tests.support.builder import Builder, random_inputs
from tinykiln.cpus import cpu_named
from tinykiln.engines import Compiler, Library
from tinykiln.model.graph import Array, Graph, parse, read
from tinykiln.model.reference import Reference

#: Gives weights of some shape.
Draw = Callable[[np.random.Generator, tuple[int, ...]], Array]

_PAGE = ROOT / "docs/performance.md"
_ARM = {"M4": "cortex-m4", "M7": "cortex-m7", "M55": "cortex-m55"}
_TARGETS = {**_ARM, "M0+": "cortex-m0plus", "RV32": "rv32imac", "AVR": "atmega1284p"}
#: A limit on flash leaves this much beyond the smallest plan, so that tuned kernels are chosen.
_SPARE_FLASH = 3000


def dense_model(draw: Draw, int4: bool = False) -> Graph:
    """Dense layers of 256, 96 and 64 values."""
    b = Builder(1, int4=int4)
    x = b.input((1, 256))
    for units in (96, 64):
        weights = draw(b.rng, (units, x.shape[-1]))
        x = b.dense(x, units, "RELU", weights=weights, per_channel=False)
    return parse(b.build(x))


def conv_model(draw: Draw, int4: bool = False) -> Graph:
    """Two 3x3 convolutions of 24 channels, on 8x8 pixels."""
    b = Builder(2, int4=int4)
    x = b.input((1, 8, 8, 24))
    for _ in range(2):
        x = b.conv(x, 24, activation="RELU", weights=draw(b.rng, (24, 3, 3, 24)))
    return parse(b.build(x))


def separable_model(draw: Draw, int4: bool = False) -> Graph:
    """A 3x3 depthwise convolution and a 1x1 one, of 80 channels, on 6x6 pixels."""
    b = Builder(3, int4=int4)
    x = b.depthwise(b.input((1, 6, 6, 80)), activation="RELU", weights=draw(b.rng, (1, 3, 3, 80)))
    x = b.conv(x, 80, size=1, activation="RELU", weights=draw(b.rng, (80, 1, 1, 80)))
    return parse(b.build(x))


def constant_bytes(library: Library) -> int:
    return sum(step.flash_bytes for step in library.steps)


class _Cost(NamedTuple):
    constants: int
    cycles: int


def _cost(graph: Graph, target: str, **goal: Any) -> _Cost:
    """Raises if an output byte is wrong."""
    if target in CORES:
        library = Compiler(graph, CORES[target]).library(**goal)
        machine = counting_machine(target, library)
        (sample,) = random_inputs(graph, 1)
        expected = Reference(graph).run(sample)
        wanted = [expected[tensor].ravel() for tensor in graph.outputs.values()]
        is_exact = all(map(np.array_equal, machine.run(sample), wanted))
        cycles = machine.profile.total()
    else:
        result = measure(graph, cpu_named(target), **goal)
        library = result.library
        is_exact = result.wrong_bytes == 0
        cycles = result.chip_cycles
    if not is_exact:
        raise SystemExit(f"an output byte is wrong on {target}")
    return _Cost(constant_bytes(library), cycles)


def _within_tight_limit(graph: Graph, target: str) -> _Cost:
    cpu = CORES.get(target) or cpu_named(target)
    least = Compiler(graph, cpu).plan("flash").flash
    return _cost(graph, target, max_flash=least + _SPARE_FLASH)


def _row(name: str, plain: Iterable[_Cost], packed: Iterable[_Cost]) -> list[str]:
    """The constants are those of the first target."""
    pairs = list(zip(plain, packed, strict=True))
    before, after = (cost.constants for cost in pairs[0])
    constants = f"{after:,} of {before:,} ({after / before:.2f})"
    return [name, constants, *(f"{new.cycles / old.cycles:.2f}" for old, new in pairs)]


def generated_table() -> str:
    targets = _TARGETS.values()
    rows = []
    for name, model in (("Dense", dense_model), ("Convolution", conv_model)):
        plain = [_cost(model(kinds.clustered), target) for target in targets]
        int4 = model(kinds.four_bits, int4=True)
        rows.append(_row(f"{name}, int4", plain, (_cost(int4, target) for target in targets)))
        for weights, draw in (("90% zeros", kinds.sparse), ("16 clusters", kinds.clustered)):
            packed = (_within_tight_limit(model(draw), target) for target in targets)
            rows.append(_row(f"{name}, {weights}", plain, packed))
    return markdown_table(["Layers", "Constants", *_TARGETS], rows)


def pairs_table(pairs: Iterable[tuple[str, str, str]]) -> str:
    rows = []
    for name, *paths in pairs:
        graphs = [read(Path(path)) for path in paths]
        plain, packed = ([_cost(graph, target) for target in _ARM.values()] for graph in graphs)
        rows.append(_row(name, plain, packed))
    return markdown_table(["Model", "Constants", *_ARM], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pair",
        nargs=3,
        action="append",
        metavar=("NAME", "INT8", "INT4"),
        help="a model at 8 bits and at 4, to measure in place of the generated ones",
    )
    parser.add_argument("--write", action="store_true", help=f"put the table in {_PAGE.name}")
    arguments = parser.parse_args()
    table = pairs_table(arguments.pair) if arguments.pair else generated_table()
    print(table)
    if arguments.write:
        write_section(_PAGE, "int4" if arguments.pair else "generated", table)


if __name__ == "__main__":
    main()
