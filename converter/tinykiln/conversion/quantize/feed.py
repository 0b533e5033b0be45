"""Which samples a conversion uses, and what the float model makes of them."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import tensorflow as tf

from tinykiln.conversion.keras.load import FloatModel, explained
from tinykiln.conversion.samples import Dataset, Preprocessing, Record
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph

MOST_CALIBRATED = 500
MOST_MEASURED = 1000
#: Fewer samples than this are too few to share between calibrating and measuring.
FEWEST_SPLIT = 100

_MOST_HELD = 2**25
_MOST_WORK = 2**29
_VALUES_PER_NODE = 2000
_BATCH_VALUES = 2**18


@dataclass(frozen=True)
class Feed:
    """Some of a data set's samples."""

    dataset: Dataset
    indices: Sequence[int]

    def __len__(self) -> int:
        return len(self.indices)

    def thinned(self, most: int) -> Self:
        return replace(self, indices=self.indices[:: math.ceil(len(self) / most)])

    def raw(self) -> Iterator[tuple[Array, ...]]:
        return (self.dataset[index] for index in self.indices)

    def real(self, steps: Mapping[str, Preprocessing]) -> Iterator[list[Array]]:
        each = [Record(dict(steps)).step(name) for name in self.dataset.columns]
        return ([step(x) for step, x in zip(each, raw, strict=True)] for raw in self.raw())

    def labels(self) -> Array | None:
        labels = self.dataset.labels
        return None if labels is None else labels[list(self.indices)]

    def targets(self, size: int) -> Array | None:
        """If each sample has `size` of them."""
        targets = self.dataset.targets
        return None if targets is None or targets[0].size != size else targets[list(self.indices)]


def _affordable(graph: Graph) -> int:
    """Fewer samples for a very large or long graph, to bound the time and the outputs held."""
    work = sum(node.outputs[0].size + _VALUES_PER_NODE for node in graph.nodes)
    output_size = sum(tensor.size for tensor in graph.outputs.values())
    return min(MOST_MEASURED, max(_MOST_WORK // work, 100), max(_MOST_HELD // output_size, 8))


def split(data: Dataset, eval_data: Dataset | None, graph: Graph) -> tuple[Feed, Feed]:
    """The samples to calibrate on, and those to measure on."""
    order, most = data.shuffled(), _affordable(graph)
    shared = eval_data is None and len(order) >= FEWEST_SPLIT
    count = min(len(order) // 2 if shared else len(order), MOST_CALIBRATED)
    others = eval_data.shuffled() if eval_data else order[count:] if shared else order
    return Feed(data, sorted(order[:count])), Feed(eval_data or data, sorted(others[:most]))


def check(feed: Feed, eight_bit: Collection[str]) -> None:
    names, first, varied = list(feed.dataset.columns), next(feed.raw()), set()
    for index, sample in zip(feed.indices, feed.raw(), strict=True):
        for name, values, before in zip(names, sample, first, strict=True):
            if (values != (before if len(feed) > 1 else before.flat[0])).any():
                varied.add(name)
            if name in eight_bit and (values != np.clip(np.round(values * 1.0), 0, 255)).any():
                raise InputError(
                    f"{feed.dataset.name}: sample {index} is not whole numbers from 0 to 255, "
                    f"as --input-range expects; it spans {values.min():g} to {values.max():g}",
                    hint="Leave it out for samples that are ready for the model, "
                    "or use --input-scale and --input-offset.",
                )
    for name in names:
        if name not in varied:
            raise InputError(
                f"{feed.dataset.name} is constant: for input '{name}', "
                f"sample {feed.indices[0]} is the same as every other",
                hint="Calibration needs real inputs, as varied as those that the device will see.",
            )


def predict(model: FloatModel, feed: Feed, steps: Mapping[str, Preprocessing]) -> list[Array]:
    """Each output for every sample, from Keras itself, so that the rewrites are measured too."""
    size = sum(values.size for values in next(feed.raw()))
    stride = 1 if model.batch else min(max(_BATCH_VALUES // size, 1), 256)
    # On a CPU, only XLA has Keras 2's channels-first convolutions.
    planar = any(getattr(each, "data_format", "") == "channels_first" for each in model.layers())
    call, batches = tf.function(model.call, jit_compile=True) if planar else model.call, []
    with explained(f"{model.name} fails on the samples of {feed.dataset.name}"):
        for layer in model.stateful_layers():
            layer.reset_states()
        for start in range(0, len(feed), stride):
            part = replace(feed, indices=feed.indices[start : start + stride])
            columns = zip(*list(part.real(steps)) * (model.batch or 1), strict=True)
            inputs = [tf.cast(np.stack(x), t) for x, t in zip(columns, model.dtypes, strict=True)]
            batches.append([np.asarray(y, np.float32)[: len(part)] for y in call(inputs)])
    return [np.concatenate(parts) for parts in zip(*batches, strict=True)]
