"""A folder of images, with a subfolder for each class if it has labels."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinykiln.conversion.samples.dataset import Dataset, Shapes, describe
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SPLIT = re.compile(r"(train|test)(ing)?|val(id(ation)?)?|dev", re.IGNORECASE)


def image_files(folder: Path) -> list[Path]:
    """In a fixed order, without the hidden files that desktops and notebooks leave."""
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__MACOSX"))
            and os.path.realpath(Path(parent, name)) not in seen
        )
        paths = (Path(parent, name) for name in sorted(files) if not name.startswith("."))
        found += [path for path in paths if path.suffix.lower() in _SUFFIXES]
    return found


def read_images(folder: Path, name: str, shapes: Shapes, *, resize: bool) -> Dataset:
    [(port, shape), *others] = shapes.items()
    pixels = (*shape, 1) if len(shape) == 2 else shape[-3:]
    if planar := len(pixels) == 3 and pixels[0] in _MODES and pixels[2] not in _MODES:
        pixels = (*pixels[1:], pixels[0])
    if others or len(pixels) != 3 or pixels[2] not in _MODES or max(shape[:-3], default=1) > 1:
        raise InputError(
            f"{name} is a folder of images, and the model does not take one image",
            evidence=[f"input '{key}' is {describe(value)}" for key, value in shapes.items()],
            hint="Give the samples as an .npz file.",
        )
    if not (paths := image_files(folder)):
        raise InputError(f"{name} has no images", evidence=[" ".join(sorted(_SUFFIXES))])
    columns = {port: _Images(paths, shape, pixels, resize, planar)}
    loose = [path for path in paths if path.parent == folder]
    if len(loose) == len(paths):
        return Dataset(name, columns)
    if loose:
        raise InputError(
            f"{loose[0]} has no class, and other images of {name} do",
            hint="Move it into its class's subfolder, or out of the folder.",
        )
    owners = [path.relative_to(folder).parts[0] for path in paths]
    classes, labels = np.unique(owners, return_inverse=True)
    if all(map(_SPLIT.fullmatch, classes)) and paths[0].parent.parent != folder:
        raise InputError(
            f"the subfolders of {name} are parts of a data set, not classes: {', '.join(classes)}",
            hint="Give one of them with --data, and another with --eval-data if you like.",
        )
    breaks = tuple(i for i in range(1, len(paths)) if paths[i].parent != paths[i - 1].parent)
    if len(classes) == 1:
        return Dataset(name, columns, breaks=breaks)
    return Dataset(name, columns, labels.astype(np.int64), tuple(classes.tolist()), breaks=breaks)


@dataclass(frozen=True)
class _Images:
    paths: Sequence[Path]
    shape: tuple[int, ...]
    pixels: tuple[int, ...]
    resize: bool
    #: Whether the model takes its channels first.
    planar: bool

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Array:
        from PIL import Image

        path, (height, width, channels) = self.paths[index], self.pixels
        try:
            with Image.open(path) as image:
                # Pillow would clip deeper pixels, such as a thermal camera's, to 8 bits.
                deep = image.mode.startswith(("I", "F"))
                array: Array = np.atleast_3d(
                    np.array(image if deep else image.convert(_MODES[channels]))
                )
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"cannot read the image {path}", evidence=[str(error)]) from error
        if self.resize:
            array = _stretched(_stretched(array, height, 0), width, 1).round()
        if array.shape != self.pixels:
            raise InputError(
                f"{path} is {describe(array.shape)}, and the model takes {describe(self.pixels)}",
                hint="Add --resize to stretch the images as Keras does, or crop them yourself.",
            )
        return (array.transpose(2, 0, 1) if self.planar else array).reshape(self.shape)


def _stretched(array: Array, size: int, axis: int) -> Array:
    """Bilinear with no antialiasing, as Keras resizes in training. Pillow's would blur."""
    last = array.shape[axis] - 1
    places = np.clip((np.arange(size) + 0.5) * (last + 1) / size - 0.5, 0, last)
    below = places.astype(int)
    share = (places - below).reshape([size if each == axis else 1 for each in range(3)])
    near, far = array.take(below, axis), array.take(np.minimum(below + 1, last), axis)
    return np.asarray(near * (1 - share) + far * share)
