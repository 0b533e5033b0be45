"""What a `.tflite` file that tinykiln wrote remembers about its data."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import msgspec
import numpy as np

from tinykiln.conversion.samples.camera import Camera
from tinykiln.conversion.samples.layout import Layout
from tinykiln.conversion.samples.preprocessing import Preprocessing
from tinykiln.conversion.samples.windowing import Windowing
from tinykiln.errors import InputError
from tinykiln.model.graph import Graph, Tensor

#: Version 1 does not say which steps include a layer that was moved out of the model.
_VERSION = 2
#: Users type no more significant digits than this, and a learnt mean has many more.
_TYPED_DIGITS = 6


@dataclass(frozen=True)
class Record:
    #: The name of the metadata entry that holds it, as JSON.
    KEY: ClassVar[str] = "tinykiln"

    #: That of the format. `encode` always writes the latest.
    version: int = field(default=1, kw_only=True, compare=False)

    #: From raw values to the real values of each input, by name.
    preprocessing: dict[str, Preprocessing] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    #: For each input that takes state, the output of the last invoke that is copied to it.
    states: dict[str, str] = field(default_factory=dict)
    #: The headings of the table that it was made with, for the values of a sample in order.
    headings: tuple[str, ...] = ()
    #: The inputs and outputs whose axes the original model has in another order, by name.
    layouts: dict[str, Layout] = field(default_factory=dict, kw_only=True)
    #: If the model is given a stream of sound or readings, how its input is filled from that.
    window: Windowing | None = field(default=None, kw_only=True)
    #: If the model is given a camera's rows, the camera that fills its first input.
    camera: Camera | None = field(default=None, kw_only=True)
    #: Whether the model was quantized elsewhere, and nothing has said what its raw values are.
    #: Integers of an input's own type are then taken as they are.
    foreign: bool = field(default=False, kw_only=True)

    @classmethod
    def of(cls, graph: Graph) -> Self:
        """Reads a model's record. That of a model from elsewhere is empty."""
        if cls.KEY not in graph.metadata:
            return cls(foreign=True)
        try:
            record = msgspec.json.decode(graph.metadata[cls.KEY], type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise _damaged(str(error)) from error
        except InputError as error:
            raise _damaged(error.message) from error
        if record.version == 1:
            steps = {name: _upgraded(step) for name, step in record.preprocessing.items()}
            record = replace(record, preprocessing=steps)
        for name, step in record.preprocessing.items():
            if name not in graph.inputs or not step.period or graph.inputs[name].size % step.period:
                raise _damaged(f"its preprocessing of '{name}' fits no input")
            if not step.is_usable:
                raise _damaged(f"its preprocessing of '{name}' is out of range")
        for name, output in record.states.items():
            taken = graph.inputs.get(name)
            given = graph.outputs.get(output)
            if not taken or not given or (taken.size, taken.dtype) != (given.size, given.dtype):
                raise _damaged(f"its state '{name}' fits no input and output")
        ports = {**graph.outputs, **graph.inputs}
        for name, layout in record.layouts.items():
            if name not in ports or not layout.is_usable or layout.shape != ports[name].shape[1:]:
                raise _damaged(f"its layout of '{name}' fits no input or output")
        if record.window and not record._window_fits(graph, record.window):
            raise _damaged("its window fits no input")
        return record

    def is_stateful(self, graph: Graph) -> bool:
        """Whether the model has state, which it keeps inside or passes out to be given back."""
        return graph.has_state or bool(self.states)

    def sampled(self, graph: Graph) -> dict[str, Tensor]:
        """The inputs that take samples, and not state."""
        return {name: tensor for name, tensor in graph.inputs.items() if name not in self.states}

    def first_sampled(self, graph: Graph) -> tuple[str, Tensor]:
        """The input that a window, a camera or `--row-input` fills, with its name."""
        return next(iter((self.sampled(graph) or graph.inputs).items()))

    def _window_fits(self, graph: Graph, window: Windowing) -> bool:
        if len(self.sampled(graph)) != 1:
            return False
        name, tensor = self.first_sampled(graph)
        is_int8 = tensor.dtype == np.int8 and len(tensor.scales) > 0
        return is_int8 and window.fits(tensor.size) and window.width % self.step(name).period == 0

    def step(self, name: str) -> Preprocessing:
        return self.preprocessing.get(name, Preprocessing())

    def encode(self) -> bytes:
        """What a model lacks is left out, since TFLite Micro keeps the whole file in flash."""
        fields = msgspec.to_builtins(replace(self, version=_VERSION))
        kept = {key: each for key, each in fields.items() if each not in (None, False)}
        return msgspec.json.encode(kept)

    def put_in(self, graph: Graph) -> Graph:
        """The graph with this record. The bytes of its file stay as they were."""
        if self == self.of(graph):
            return graph
        return replace(graph, metadata={**graph.metadata, self.KEY: self.encode()})


def _upgraded(step: Preprocessing) -> Preprocessing:
    """Takes an offset that nobody would have typed to be that of a moved layer."""
    if all(float(f"{offset:.{_TYPED_DIGITS}g}") == offset for offset in step.offset):
        return step
    return replace(step, stated=Preprocessing())


def _damaged(cause: str) -> InputError:
    return InputError(
        "the model's tinykiln metadata is corrupt", evidence=[cause], hint="Convert it again."
    )
