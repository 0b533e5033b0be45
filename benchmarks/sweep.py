"""Modelled cycles per MAC or per element, over single layers of many shapes: finds the cliffs.

    python -m benchmarks.sweep [--cpu cortex-m7] [WORD ...]

These are the methods on the Cortex-M4 and M7, without the stalls of flash.

- 3x3 convolution: inputs are widened once and shared by neighbouring pixels. One word of weights
  feeds two channels with one unpacking. Typical cycles are 1.0 for each MAC.
- 3x3 convolution, under `speed`: Winograd F(4x4, 3x3), in integers. Typical cycles are 0.35 to 0.6
  for each MAC.
- 1x1 convolution: the 3x3's tile, along a band of rows. Typical cycles are 0.95 for each MAC, and
  10 for each output.
- Dense: one pixel against six or eight channels, read in place. Typical cycles are 1.3 for each
  MAC.
- 3x3 depthwise: each byte is loaded once for up to six pixels, and paired with the row below.
  Typical cycles are 19 for each output.
- Requantization: three instructions, where the compiler can prove that they round as TFLite does.
- ADD: two multiplies and a shift, checked on all 65,536 pairs of inputs. Four values go at a time.
  Typical cycles are 9 for each element.
- MUL: one rounding multiply, four values at a time. Typical cycles are 13 for each element.
- Scale and shift by channel: a MUL and an ADD in one pass, with a channel's numbers kept in
  registers. Typical cycles are 11 to 12 for each element.
- Pooling, MEAN: four channels to a word. An average of 2 or 4 values needs no multiply. Typical
  cycles are 1.4 to 6 for each input.
- Activations: a table. Typical cycles are 6 for each element.
- Softmax: a table of exponentials. Typical cycles are about 60 for each element.

`python -m benchmarks.sweep` gives these for about 150 shapes. The slowest are those with little to
share: fewer than about ten inputs to each output, one or two output channels, and padded pooling of
under four channels.

Without Winograd, a MAC cannot take much under 0.94 cycles on the M4, since each SMLAD makes two and
its operands must be loaded and widened. `ad`, `kws` and `vww` have no layer that Winograd suits,
and that floor is what keeps them from half of their records there.

These are the methods on Helium.

- Convolution: the rows under the window are copied to a strip, where each pixel's inputs are one
  run. A tile of three pixels by two channels makes 16 products with each instruction. Where RAM is
  short, a row is taken in parts. Typical cycles are 0.13 for each MAC, and 4 for each output.
- Dense: one pixel against eight channels, read in place. Typical cycles are 0.14 to 0.18 for each
  MAC.
- 3x3 depthwise: four channels to a vector, and up to four pixels to a tile. Typical cycles are 10
  to 11 for each output.
- Requantization: two rounding multiplies and two saturating narrows for four channels.
- ADD: two multiplies and a shift in four lanes, checked on every pair of inputs. Typical cycles are
  1.9 for each element.
- MUL: a product and two rounding multiplies, checked likewise. Typical cycles are 3 for each
  element.
- Activations, int8 to int8: a gather of 16 bytes from a table. Typical cycles are 1 for each
  element.
- Pooling, MEAN: 8 or 16 channels to a vector. Typical cycles are 0.3 to 1.1 for each input.

Other layers, and filters whose output is int16, run the M4's C in whole or for their
requantization. Their estimates keep the M4's prices, so a model that spends its time in them may be
estimated up to 40% off.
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
