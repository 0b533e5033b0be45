"""Samples as a model sees them through a camera: each is made a frame, cropped and scaled down."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tinykiln.conversion.samples.camera import Camera, CameraView
from tinykiln.conversion.samples.dataset import (
    Dataset,
    InputSamples,
    Shapes,
    describe,
    fitted,
    is_sample_shape,
)
from tinykiln.errors import InputError
from tinykiln.model.graph import Array


@dataclass(frozen=True)
class CameraSamples:
    """Every sample of the input that a camera fills."""

    #: What the data holds: frames, or pictures of the camera's size or of the model's.
    given: InputSamples
    view: CameraView
    #: The shape of one sample of the model's input.
    shape: tuple[int, ...]
    #: What messages call the data.
    name: str

    def __len__(self) -> int:
        return len(self.given)

    def __getitem__(self, index: int) -> Array:
        return self.view.pixels(self.frame(index)).reshape(self.shape)

    def frame(self, index: int) -> Array:
        """The bytes that the camera would deliver for a sample."""
        return _frame(np.asarray(self.given[index]), self.view, f"{self.name}: sample {index}")


def as_frame(sample: Array, view: CameraView, subject: str) -> Array:
    """The frame for one sample, which may be flat or have an axis for its batch."""
    shapes = _sample_shapes(view)
    shape = next((each for each in shapes if is_sample_shape(sample.shape, each)), shapes[0])
    return _frame(fitted(sample[np.newaxis], shape, subject)[0], view, subject)


def _frame(sample: Array, view: CameraView, subject: str) -> Array:
    if sample.dtype != np.uint8 and (sample != np.clip(np.round(sample * 1.0), 0, 255)).any():
        raise InputError(
            f"{subject} is not whole numbers from 0 to 255, as --camera expects; "
            f"it spans {sample.min():g} to {sample.max():g}",
            hint="Give the pixels as they are, and their scaling with --input-range.",
        )
    return view.frame_of(sample)


def _sample_shapes(view: CameraView) -> list[tuple[int, int, int]]:
    """An image of the model's size, a picture of the camera's in RGB or grey, or a frame."""
    camera = view.camera
    shapes = [
        (view.height, view.width, view.channels),
        (camera.height, camera.width, 3),
        (camera.height, camera.width, 1),
        camera.frame_shape,
    ]
    return list(dict.fromkeys(shapes))


def read_through(camera: Camera, shapes: Shapes, read: Callable[[Shapes], Dataset]) -> Dataset:
    """Calls `read` with each shape that the first input's samples may have, until one fits."""
    port, shape = next(iter(shapes.items()))
    view = camera.view(shape)
    errors = []
    for sample_shape in _sample_shapes(view):
        try:
            dataset = read({**shapes, port: sample_shape})
        except InputError as error:
            errors.append(error)
        else:
            samples = CameraSamples(dataset.columns[port], view, shape, dataset.name)
            return replace(dataset, columns={**dataset.columns, port: samples})
    first = errors[0]
    allowed = " or ".join(map(describe, _sample_shapes(view)))
    evidence = [*first.evidence, f"with --camera {camera}, a sample may be {allowed}"]
    raise InputError(first.message, evidence=evidence, hint=first.hint) from first
