"""A folder of images, with a subfolder for each class if it has labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinykiln.conversion.samples.camera import Camera
from tinykiln.conversion.samples.dataset import Dataset, Shapes, describe
from tinykiln.conversion.samples.folders import files_in, subfolder_classes
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
#: Pillow goes by a file's content, and runs other programs to decode some formats.
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
#: Pillow's mode for each number of channels.
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read_images(
    folder: Path,
    name: str,
    shapes: Shapes,
    label_depth: str | None,
    *,
    resize: bool,
    camera: Camera | None = None,
) -> Dataset:
    """`label_depth` is the user's choice of the level of subfolders that names the classes.

    An image that has the size of the `camera` is left as it is, for that to crop and scale.
    """
    [(port, shape), *others] = shapes.items()
    pixels = (*shape, 1) if len(shape) == 2 else shape[-3:]
    channels_first = len(pixels) == 3 and pixels[0] in _MODES and pixels[2] not in _MODES
    if channels_first:
        pixels = (*pixels[1:], pixels[0])
    if others or len(pixels) != 3 or pixels[2] not in _MODES or max(shape[:-3], default=1) > 1:
        raise InputError(
            f"{name} is a folder of images, and the model does not take one image",
            evidence=[f"input '{key}' is {describe(value)}" for key, value in shapes.items()],
            hint="Give the samples as an .npz file.",
        )
    paths = files_in(folder, SUFFIXES)
    if not paths:
        raise InputError(f"{name} has no images", evidence=[" ".join(sorted(SUFFIXES))])

    parents = [path.parent for path in paths]
    breaks = tuple(index for index in range(1, len(paths)) if parents[index] != parents[index - 1])
    images = _Images(paths, shape, pixels, resize, channels_first, camera)
    labels, classes, notes = subfolder_classes(folder, name, paths, label_depth)
    return Dataset(name, {port: images}, labels, classes, breaks=breaks, notes=notes)


def usual_shape(paths: Sequence[Path]) -> tuple[int, ...]:
    """The commonest height and width of some images, and one channel if all of them are grey."""
    sizes = []
    has_colour = False
    for path in paths:
        pixels = _decoded(path, 3)
        sizes.append(pixels.shape[:2])
        has_colour |= bool((pixels != pixels[..., :1]).any())
    return (*max(sizes, key=sizes.count), 3 if has_colour else 1)


@dataclass(frozen=True)
class _Images:
    paths: Sequence[Path]
    #: The shape of the model's input.
    shape: tuple[int, ...]
    #: The height, width and channels of an image.
    pixels: tuple[int, ...]
    resize: bool
    channels_first: bool
    camera: Camera | None

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Array:
        path = self.paths[index]
        height, width, channels = self.pixels
        camera = self.camera
        array = _decoded(path, 3 if camera else channels)
        if camera and array.shape[:2] == (camera.height, camera.width):
            return array
        if self.resize:
            is_whole = array.dtype.kind != "f"
            array = _resized(_resized(array, height, axis=0), width, axis=1)
            if is_whole:
                array = array.round()
        if camera and array.shape[:2] == (height, width):
            return array
        if array.shape != self.pixels:
            from_camera = f", or {camera.height}x{camera.width} through --camera" if camera else ""
            raise InputError(
                f"{path} is {describe(array.shape)}, and the model takes {describe(self.pixels)}"
                + from_camera,
                hint="Add --resize to stretch the images as Keras does, or crop them yourself.",
            )
        if self.channels_first:
            array = array.transpose(2, 0, 1)
        return array.reshape(self.shape)


def _decoded(path: Path, channels: int) -> Array:
    """The pixels of an image, the way up that a viewer shows them."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=_FORMATS) as stored:
            image = ImageOps.exif_transpose(stored)
            # Pillow would clip deeper pixels, such as a thermal camera's, to 8 bits.
            if not image.mode.startswith(("I", "F")):
                image = image.convert(_MODES[channels])
            array: Array = np.atleast_3d(np.array(image))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}", evidence=[str(error)]) from error
    if not np.isfinite(array).all():
        raise InputError(
            f"{path} has pixels that are NaN or infinite",
            hint="Remove the image, or fill in the values as training did.",
        )
    return array


def _resized(array: Array, size: int, axis: int) -> Array:
    """Bilinear with no antialiasing, as Keras resizes in training. Pillow's would blur."""
    last = array.shape[axis] - 1
    centres = (np.arange(size) + 0.5) * array.shape[axis] / size - 0.5
    places = np.clip(centres, 0, last)
    below = places.astype(int)
    above = np.minimum(below + 1, last)
    weight = (places - below).reshape([size if each == axis else 1 for each in range(3)])
    return np.asarray(array.take(below, axis) * (1 - weight) + array.take(above, axis) * weight)
