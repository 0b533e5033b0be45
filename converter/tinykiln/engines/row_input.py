"""A first input that firmware hands over a row at a time, as it is or as a camera delivers it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tinykiln.conversion.int8_inputs import require_no_window
from tinykiln.conversion.samples import CameraView, Record, clipped_share, quantized_pixels
from tinykiln.engines.pushing import Pushing, PushResult
from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph, Tensor

#: An input that cannot hold this share of the values of a pixel was made for other values.
_MOST_CLIPPED = 0.9


@dataclass(frozen=True, eq=False)
class RowInput:
    """The raw values are those of the input itself."""

    input: Tensor
    #: Its place among the model's inputs.
    index: int

    def start(self) -> Callable[[Array], PushResult]:
        return lambda raw: PushResult(self.tensor_of(raw), {})

    def tensor_of(self, raw: Array) -> Array:
        """The input that the raw values of one frame give."""
        return raw.reshape(self.input.shape)

    def pushing(self, rows: int) -> Pushing:
        """What a library says of it, if the first layers see the input as so many `rows`."""
        return self._pushing("the values of the input", self.input.dtype, self.input.size, rows)

    def _pushing(
        self, description: str, raw: np.dtype[np.generic], size: int, rows: int
    ) -> Pushing:
        return Pushing(
            source=self,
            input=self.index,
            description=description,
            raw=raw,
            frame=size // rows,
            hop=size // rows,
            rows=rows,
            stride=rows,
        )


@dataclass(frozen=True, eq=False)
class CameraInput(RowInput):
    """The raw values are the bytes of a camera's frame."""

    view: CameraView
    #: For each channel, or for all of them alike, the input's value for each pixel from 0 to 255.
    table: Array

    def tensor_of(self, raw: Array) -> Array:
        channels = np.arange(self.view.channels) % len(self.table)
        return self.table[channels, self.view.pixels(raw)].reshape(self.input.shape)

    def pushing(self, rows: int) -> Pushing:
        """Firmware counts in the camera's rows, and not in the input's."""
        view = self.view
        lines, width, pixel_bytes = view.camera.frame_shape
        description = f"the bytes of {view.camera} frames, cropped to {view.crop}"
        return self._pushing(description, np.dtype(np.uint8), lines * width * pixel_bytes, lines)


def row_input_of(graph: Graph) -> RowInput:
    """The first input that takes samples, to be filled by its camera or with its own values."""
    record = Record.of(graph)
    require_no_window(record)
    name, tensor = record.first_sampled(graph)
    index = list(graph.inputs).index(name)
    if record.camera is None:
        return RowInput(tensor, index)
    view = record.camera.view(tensor.shape[1:])
    step = record.step(name)
    if view.channels % step.period:
        raise InputError(f"--camera cannot fill '{name}', which has a scale for each of its pixels")
    ramp = np.arange(256, dtype=np.uint8)[:, None].repeat(step.period, axis=1)
    _require_room_for(step(ramp), graph, name)
    # The code that quantizes the host's samples makes the table, so the device cannot differ.
    table = np.ascontiguousarray(quantized_pixels(ramp, graph).T)
    return CameraInput(tensor, index, view, table)


def _require_room_for(pixels: Array, graph: Graph, name: str) -> None:
    """Refuses an input that was made for scaled pixels, if nothing says how they are scaled."""
    tensor = graph.inputs[name]
    if Record.of(graph).foreign and tensor.dtype == np.uint8:
        return
    if tensor.dtype.kind == "f":
        # It has the range that it is quantized to at once.
        quantizers = [node for node in graph.nodes if node.kind == "QUANTIZE"]
        tensor = next((node.outputs[0] for node in quantizers if tensor in node.inputs), tensor)
    if clipped_share(pixels, tensor) > _MOST_CLIPPED:
        raise InputError(
            f"input '{name}' cannot hold a camera's pixels, which run from 0 to 255",
            hint="Say what the model takes for them when it is first read or converted, such as "
            "--input-range 0:1 or -1:1.",
        )
