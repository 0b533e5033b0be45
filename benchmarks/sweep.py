"""Modelled cycles per MAC or per element, over single layers of many shapes: finds the cliffs.

python -m benchmarks.sweep [--cpu cortex-m7] [WORD ...]
"""

import argparse
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks.chips import MODELLED
from benchmarks.measure import measure
from tests.support.builder import Builder
from tinykiln.cpus import CORTEX_M4, cpu_named
from tinykiln.model.graph import Tensor, parse


class LayerCase(NamedTuple):
    label: str
    shape: tuple[int, ...]
    layer: Callable[[Builder, Tensor], Tensor]


def _filter(
    kind: str, shape: tuple[int, int, int], *arguments: int, **options: object
) -> LayerCase:
    details = "".join(f" {key}={value}" for key, value in options.items())
    label = f"{kind}{''.join(f' to {n}' for n in arguments)}{details}"
    options.setdefault("activation", "RELU")
    return LayerCase(label, (1, *shape), lambda b, x: getattr(b, kind)(x, *arguments, **options))


def _convolutions() -> Iterator[LayerCase]:
    for size, inputs in itertools.product((1, 3), (1, 2, 3, 5, 8, 13, 32, 130)):
        yield _filter("conv", (12, 12, inputs), 16, size=size)
    for size, outputs in itertools.product((1, 3), (1, 2, 3, 5, 7, 30, 64)):
        yield _filter("conv", (12, 12, 16), outputs, size=size)
    for width, size in itertools.product((1, 2, 3, 5, 7, 160), (1, 3)):
        yield _filter("conv", (9, width, 16), 16, size=size)
    for size, inputs in itertools.product((5, 7, (1, 7), (7, 1), (2, 2), (10, 4)), (1, 16)):
        yield _filter("conv", (14, 14, inputs), 16, size=size)
    for size, inputs in itertools.product((1, 3, 5), (3, 16)):
        yield _filter("conv", (20, 20, inputs), 16, size=size, stride=2)
    yield _filter("conv", (16, 16, 16), 16, dilation=2)
    yield _filter("conv", (16, 16, 3), 32, size=4, stride=4)
    for size, activation in itertools.product((1, 3), ("NONE", "RELU6")):
        yield _filter("conv", (12, 12, 32), 32, size=size, activation=activation)
    for taps, inputs in itertools.product((3, 9, 64), (1, 3, 6, 32)):
        yield _filter("conv", (1, 200, inputs), 16, size=(1, taps))
    yield _filter("conv", (1, 2000, 1), 8, size=(1, 64), stride=(1, 16))
    yield _filter("conv", (1, 200, 16), 16, size=(1, 3), dilation=(1, 16))


def _depthwise() -> Iterator[LayerCase]:
    for channels in (1, 2, 3, 8, 13, 64, 512):
        yield _filter("depthwise", (12, 12, channels))
    for width in (1, 2, 3, 5, 7, 160):
        yield _filter("depthwise", (9, width, 32))
    for size, stride in itertools.product((3, 5, 7, (1, 5), (5, 1), (2, 2)), (1, 2)):
        yield _filter("depthwise", (14, 14, 32), size=size, stride=stride)
    for multiplier in (2, 3, 8):
        yield _filter("depthwise", (12, 12, 8), multiplier=multiplier)
    yield _filter("depthwise", (12, 12, 32), dilation=2)
    yield _filter("depthwise", (12, 12, 32), activation="NONE")
    for taps in (3, 9, 21, 64):
        yield _filter("depthwise", (1, 100, 32), size=(1, taps))


def _others() -> Iterator[LayerCase]:
    for inputs, outputs in (
        (3, 16),
        (16, 16),
        (63, 31),
        (256, 1),
        (256, 10),
        (128, 128),
        (4096, 8),
    ):
        yield LayerCase(
            f"dense to {outputs}", (1, inputs), lambda b, x, n=outputs: b.dense(x, n, "RELU")
        )
    for shape in ((1, 16, 16, 16), (1, 16, 16, 3), (1, 1, 200, 6)):
        size = 2 if shape[1] > 1 else (1, 2)
        yield LayerCase("add", shape, lambda b, x: b.add(x, b.input(x.shape)))
        yield LayerCase("add by channel", shape, lambda b, x: b.add(x, b.input(x.shape[-1:])))
        yield LayerCase("mul", shape, lambda b, x: b.mul(x, b.input(x.shape)))
        yield LayerCase("mul by channel", shape, lambda b, x: b.mul(x, b.input(x.shape[-1:])))
        yield LayerCase("logistic", shape, lambda b, x: b.logistic(x))
        yield LayerCase("mean", shape, lambda b, x: b.mean(x))
        yield LayerCase("concatenate", shape, lambda b, x: b.concatenate([x, x]))
        for kind in ("max", "average"):
            yield LayerCase(f"{kind} pool 2", shape, lambda b, x, k=kind, s=size: b.pool(x, k, s))
            yield LayerCase(
                f"{kind} pool 3/2", shape, lambda b, x, k=kind: b.pool(x, k, 3, 2, "SAME")
            )
    yield LayerCase("add", (1, 32), lambda b, x: b.add(x, b.input(x.shape)))
    yield LayerCase("mul", (1, 32), lambda b, x: b.mul(x, b.input(x.shape)))
    for shape in ((1, 10), (1, 300), (1, 12, 12, 3)):
        yield LayerCase("softmax", shape, lambda b, x: b.softmax(x))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose label has them all")
    parser.add_argument("--cpu", type=cpu_named, choices=MODELLED, default=CORTEX_M4)
    arguments = parser.parse_args()
    wrong = 0
    print(f"Cycles of a modelled {MODELLED[arguments.cpu]}, and the error of their estimate")
    print(f"{'input':14}{'layer':46}{'per MAC':>9}{'per element':>13}{'estimate':>10}")
    for case in itertools.chain(_convolutions(), _depthwise(), _others()):
        if all(word in case.label for word in arguments.words):
            builder = Builder(seed=1)
            source = builder.input(case.shape)
            output = case.layer(builder, source)
            graph = parse(builder.build())
            result = measure(graph, arguments.cpu)
            node = graph.nodes[-1]
            weighted = node.kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
            macs = node.inputs[1].size * output.size // output.shape[-1] if weighted else 0
            elements = output.size if weighted else max(source.size, output.size)
            per_mac = f"{result.chip_cycles / macs:.2f}" if weighted else ""
            label = f"{case.label} WRONG" if result.wrong_bytes else case.label
            shape = "x".join(map(str, case.shape[1:]))
            figures = f"{per_mac:>9}{result.chip_cycles / elements:13.1f}"
            print(f"{shape:14}{label:46}{figures}{result.estimate_error:+10.0%}", flush=True)
            wrong += result.wrong_bytes
    return int(wrong > 0)


if __name__ == "__main__":
    raise SystemExit(main())
