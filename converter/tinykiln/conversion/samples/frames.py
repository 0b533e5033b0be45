"""Samples as a model sees them through a camera: each is made a frame, cropped and scaled down."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tinykiln.conversion.samples.camera import Camera, CameraView
from tinykiln.conversion.samples.dataset import Dataset, InputSamples, Shapes, describe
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
        sample = np.asarray(self.given[index])
        if (sample != np.clip(sample.round(), 0, 255)).any():
            raise InputError(
                f"{self.name}: sample {index} is not whole numbers from 0 to 255, as --camera "
                f"expects; it spans {sample.min():g} to {sample.max():g}",
                hint="Give the pixels as they are, and their scaling with --input-range.",
            )
        return self.view.frame_of(sample)


def read_through(camera: Camera, shapes: Shapes, read: Callable[[Shapes], Dataset]) -> Dataset:
    """Calls `read` with each shape that the first input's samples may have, until one fits."""
    port, shape = next(iter(shapes.items()))
    view = camera.view(shape)
    errors = []
    sample_shapes = [
        (view.height, view.width, view.channels),
        (camera.height, camera.width, 3),
        (camera.height, camera.width, 1),
        camera.frame_shape,
    ]
    for sample_shape in dict.fromkeys(sample_shapes):
        try:
            dataset = read({**shapes, port: sample_shape})
        except InputError as error:
            errors.append(error)
        else:
            samples = CameraSamples(dataset.columns[port], view, shape, dataset.name)
            return replace(dataset, columns={**dataset.columns, port: samples})
    first = errors[0]
    allowed = " or ".join(map(describe, dict.fromkeys(sample_shapes)))
    evidence = [*first.evidence, f"with --camera {camera}, a sample may be {allowed}"]
    raise InputError(first.message, evidence=evidence, hint=first.hint) from first
