"""What the quantizer needs of a float model. Each importer, such as Keras's, provides it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from tinykiln.conversion.accuracy import Form
from tinykiln.conversion.samples import Preprocessing, Shapes
from tinykiln.model.graph import Array, Graph

#: An importer that unrolls a loop puts this and the step's number in the names of each step's
#: tensors. Tensors whose names differ only in that number get one scale.
STEP = "tkstep"


@dataclass(frozen=True)
class Leading:
    """A layer that only scales and shifts an input, and so could be done ahead of the model."""

    name: str
    kind: str
    input: str
    step: Preprocessing


@dataclass(frozen=True)
class Traced:
    """A model as a float graph with a batch of 1, and what its importer learnt on the way."""

    graph: Graph
    #: The class of each layer, by name.
    kinds: Mapping[str, str] = field(default_factory=dict)
    #: Why layers cannot be converted, by name.
    refusals: Mapping[str, str] = field(default_factory=dict)
    leading: Sequence[Leading] = ()
    #: For each input that a recurrent layer starts from, the output that is its state at the end.
    recurrent: Mapping[str, str] = field(default_factory=dict)


class FloatInterpreter(Protocol):
    """The part of LiteRT's `Interpreter` that calibration uses."""

    def set_tensor(self, index: int, values: Array, /) -> None: ...
    def invoke(self) -> None: ...
    def get_tensor(self, index: int, /) -> Array: ...


class Original(Protocol):
    """The model as the user gave it, against which the int8 one is measured."""

    @property
    def name(self) -> str:
        """What messages call it."""

    @property
    def shapes(self) -> Mapping[str, tuple[int | None, ...] | None]:
        """The shape of one sample of each input, as far as the model fixes it."""

    @property
    def logits(self) -> Form | None:
        """How its outputs decide between classes, if it is known to give logits."""

    def trace(self, shapes: Shapes, *, without_leading: bool = False) -> Traced:
        """Its graph, for inputs of these shapes. `without_leading` leaves out `Traced.leading`."""

    def predict(self, inputs: Sequence[Array]) -> list[Array]:
        """From a batch of each input to a batch of each output."""

    def step(self, inputs: Sequence[Array]) -> list[Array]:
        """From one sample of each input to one of each output, keeping any state for the next."""

    def reset(self) -> None:
        """Clears the state that it keeps from one step to the next."""

    def interpreter(self, content: bytes) -> FloatInterpreter:
        """Loads a float `.tflite` file, so that every tensor can be read after an invoke."""


def one_at_a_time(model: Original, inputs: Sequence[Array]) -> list[Array]:
    """`Original.predict` for a model that takes no batch."""
    rows = [model.step(sample) for sample in zip(*inputs, strict=True)]
    return [np.stack(column) for column in zip(*rows, strict=True)]
