"""What a model takes and gives, and what stands between its sensor and its first layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from tinykiln.conversion.accuracy.structure import weight_bits
from tinykiln.conversion.samples import Preprocessing, Record, Windowing, describe
from tinykiln.model.graph import Graph, Tensor

_CLASSES_SHOWN = 24


@dataclass(frozen=True)
class ModelOutline:
    """The part of a report that is the same on every board."""

    #: A heading and its text for each stage, in the order that values pass through them.
    stages: tuple[tuple[str, str], ...]
    #: For each layer with weights, by name, how many bits they have.
    weight_bits: Mapping[str, int]

    @classmethod
    def of(cls, graph: Graph) -> Self:
        return cls(tuple(_stages(graph, Record.of(graph))), weight_bits(graph))


def _stages(graph: Graph, record: Record) -> Iterator[tuple[str, str]]:
    if camera := record.camera:
        crop = f", cropped to {camera.crop}" if camera.crop else ""
        yield "camera", f"{camera}{crop}"
    if window := record.window:
        yield "front end" if window.front_end else "sensor", _source_of_rows(window)
    for name, tensor in graph.inputs.items():
        step = record.preprocessing.get(name)
        if step is not None and not step.equals(Preprocessing()):
            yield "scaling", str(step)
        state = f", copied from {record.states[name]}" if name in record.states else ""
        yield "input", _port(name, tensor) + state
    for name, tensor in graph.outputs.items():
        yield "output", _port(name, tensor)
    if record.classes:
        names = ", ".join(record.classes[:_CLASSES_SHOWN])
        rest = len(record.classes) - _CLASSES_SHOWN
        yield "classes", f"{names} and {rest:,} more" if rest > 0 else names


def _source_of_rows(window: Windowing) -> str:
    period = f"{window.stride:,} rows" if window.stride > 1 else "row"
    return f"{window}; an invoke follows every {period}"


def _port(name: str, tensor: Tensor) -> str:
    return f"{name}: {describe(tensor.shape)}, {tensor.dtype}"
