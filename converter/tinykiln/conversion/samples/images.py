"""A folder of images, with a subfolder for each class if it has labels."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tinykiln.conversion.samples.dataset import Dataset, Shapes, describe
from tinykiln.conversion.samples.labels import NO_LABELS
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
#: Pillow goes by a file's content, and runs other programs to decode some formats.
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
#: Pillow's mode for each number of channels.
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
#: A word that names a part of a data set, as in `training_set`, `seg_test` and `val2017`.
_SPLIT_WORD = re.compile(
    r"(?<![a-z])((train|test)(ing)?|val(id(ation)?)?|dev|eval(uation)?)(set|data|images)?(?![a-z])",
    re.IGNORECASE,
)

#: The names of the folders that lead to an image, from below the one that was given.
_Route = tuple[str, ...]


def image_files(folder: Path) -> list[Path]:
    """In order of name, without the hidden files that desktops and notebooks leave."""
    found = []
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in _visible_in_order(folders)
            if os.path.realpath(Path(parent, name)) not in visited
        ]
        paths = (Path(parent, name) for name in _visible_in_order(files))
        found += [path for path in paths if path.suffix.lower() in _SUFFIXES]
    return found


def _visible_in_order(names: list[str]) -> list[str]:
    """Numbers are sorted by value, so that frame 9 of a recording comes before frame 10."""

    def with_padded_numbers(name: str) -> str:
        return re.sub("[0-9]+", lambda number: number[0].zfill(20), name)

    visible = [name for name in sorted(names) if not name.startswith((".", "__MACOSX"))]
    return sorted(visible, key=with_padded_numbers)


def read_images(
    folder: Path, name: str, shapes: Shapes, label_depth: str | None, *, resize: bool
) -> Dataset:
    """`label_depth` is the user's choice of the level of subfolders that names the classes."""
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
    paths = image_files(folder)
    if not paths:
        raise InputError(f"{name} has no images", evidence=[" ".join(sorted(_SUFFIXES))])

    routes = [path.parent.relative_to(folder).parts for path in paths]
    breaks = tuple(index for index in range(1, len(routes)) if routes[index] != routes[index - 1])
    images = _Images(paths, shape, pixels, resize, channels_first)
    dataset = Dataset(name, {port: images}, breaks=breaks)

    if label_depth is not None:
        if label_depth.lower() == NO_LABELS:
            return dataset
        if re.fullmatch("[1-9]", label_depth):
            return _labelled(dataset, paths, routes, int(label_depth))
        # The option may be meant for a table that is given beside this folder.
        dataset = dataset.with_note(f"--label-column {label_depth} does not apply to {name}")
    if not any(routes):
        return dataset
    _refuse_unclear_classes(name, set(routes) - {()})
    return _labelled(dataset, paths, routes, 1)


def _refuse_unclear_classes(name: str, routes: set[_Route]) -> None:
    """The top subfolders are the classes, unless they may be parts of a data set or a wrapper."""
    tops = sorted({route[0] for route in routes})
    splits = [top for top in tops if _SPLIT_WORD.search(top)]
    nested = {route[:2] for route in routes if len(route) > 1}
    inner_names = Counter(inner for _, inner in nested)

    all_are_splits = len(splits) == len(tops) > 1
    a_split_has_subfolders = any(top in splits for top, _ in nested)
    subfolders_repeat = len(inner_names) > 1 and max(inner_names.values()) > 1
    only_wraps_subfolders = len(tops) == 1 and len(nested) > 1
    if all_are_splits or a_split_has_subfolders or subfolders_repeat or only_wraps_subfolders:
        raise InputError(
            f"the subfolders of {name} may be parts of a data set, not classes: "
            f"{', '.join(tops)[:200]}",
            hint="Give one of them with --data, and another with --eval-data if you like. Or say "
            f"which level of subfolders names the classes: --label-column 1, 2 or {NO_LABELS}.",
        )


def _labelled(dataset: Dataset, paths: list[Path], routes: list[_Route], depth: int) -> Dataset:
    for path, route in zip(paths, routes, strict=True):
        if len(route) < depth:
            raise InputError(
                f"{path} has no class, since it is not in a subfolder at level {depth}",
                hint="Move it into its class's subfolder or out of the folder, or add "
                f"--label-column {NO_LABELS}.",
            )
    classes, labels = np.unique([route[depth - 1] for route in routes], return_inverse=True)
    if len(classes) == 1:
        return dataset.with_note(
            f"{dataset.name} is read without labels, since '{classes[0]}' is its only subfolder"
        )
    return replace(dataset, labels=labels.astype(np.int64), classes=tuple(classes.tolist()))


@dataclass(frozen=True)
class _Images:
    paths: Sequence[Path]
    #: The shape of the model's input.
    shape: tuple[int, ...]
    #: The height, width and channels of an image.
    pixels: tuple[int, ...]
    resize: bool
    channels_first: bool

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Array:
        path = self.paths[index]
        height, width, channels = self.pixels
        array = _decoded(path, channels)
        if self.resize:
            is_whole = array.dtype.kind != "f"
            array = _resized(_resized(array, height, axis=0), width, axis=1)
            if is_whole:
                array = array.round()
        if array.shape != self.pixels:
            raise InputError(
                f"{path} is {describe(array.shape)}, and the model takes {describe(self.pixels)}",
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
