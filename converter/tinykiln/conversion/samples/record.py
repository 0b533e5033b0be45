"""What a `.tflite` file that tinykiln wrote remembers about its data."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import msgspec
import numpy as np

from tinykiln.conversion.samples.preprocessing import Preprocessing
from tinykiln.errors import InputError
from tinykiln.model.graph import Graph


@dataclass(frozen=True)
class Record:
    #: The name of the metadata entry that holds it, as JSON.
    KEY: ClassVar[str] = "tinykiln"

    #: From raw values to the real values of each input, by name.
    preprocessing: dict[str, Preprocessing] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    #: For each input that takes state, the output of the last invoke that is copied to it.
    states: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: Graph) -> Self:
        """An empty record, for a file from elsewhere."""
        try:
            record = msgspec.json.decode(graph.metadata.get(cls.KEY, b"{}"), type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise _damaged(str(error)) from error
        for name, step in record.preprocessing.items():
            if name not in graph.inputs or not step.period or graph.inputs[name].size % step.period:
                raise _damaged(f"its preprocessing of '{name}' fits no input")
            if np.abs([*step.scale, *step.offset]).max() > np.finfo(np.float32).max:
                raise _damaged(f"its preprocessing of '{name}' is out of range")
        for name, output in record.states.items():
            taken, given = graph.inputs.get(name), graph.outputs.get(output)
            if not taken or not given or (taken.size, taken.dtype) != (given.size, given.dtype):
                raise _damaged(f"its state '{name}' fits no input and output")
        return record

    def step(self, name: str) -> Preprocessing:
        return self.preprocessing.get(name, Preprocessing())

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


def _damaged(cause: str) -> InputError:
    return InputError(
        "the model's tinykiln metadata is corrupt", evidence=[cause], hint="Convert it again."
    )
