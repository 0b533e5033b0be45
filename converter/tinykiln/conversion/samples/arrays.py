"""`.npy` and `.npz` files."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tokenize import TokenError
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.samples.dataset import Shapes
from tinykiln.conversion.samples.labels import LABEL_NAMES, NO_LABELS, may_be_labels
from tinykiln.conversion.samples.pickled import read_plain_objects
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

_INPUT_KEYS = ("x", "x_train", "images", "data", "samples", "inputs", "features")
#: The labels of `x_test` are `y_test`, and those of `train_images` are `train_labels`.
_LABEL_WORDS = {"x": "y", "images": "labels", "data": "labels"}
#: The array that `train` reads for a detector.
BOXES_KEY = "boxes"


class Arrays(NamedTuple):
    """The arrays of a file, in whatever shapes they have."""

    #: For each input of the model, what messages call its array, and the array.
    inputs: dict[str, tuple[str, Array]]
    targets: Array | None = None
    notes: Sequence[str] = ()


def read_npy(path: Path, name: str, shapes: Shapes) -> Arrays:
    if len(shapes) > 1:
        raise InputError(
            f"{name} holds one array, and the model has {len(shapes)} inputs",
            hint=_naming_hint(shapes),
        )
    with _reading(name):
        array = np.lib.format.open_memmap(path, "r")
    [port] = shapes
    return Arrays({port: (name, array)})


def read_npz(path: Path, name: str, shapes: Shapes, label_key: str | None) -> Arrays:
    """`label_key` is the user's choice of the array that holds the labels."""
    with _reading(name), zipfile.ZipFile(path) as archive:
        keys = [key.removesuffix(".npy") for key in archive.namelist() if key.endswith(".npy")]
        input_keys = _input_keys(keys, shapes, name, label_key)
        inputs = {
            port: (f"{name} ('{key}')", _array(archive, key)) for port, key in input_keys.items()
        }
        spare = [key for key in keys if key not in input_keys.values() and key != BOXES_KEY]
        first_key = next(iter(input_keys.values()))
        usual = (_labels_of(first_key), *LABEL_NAMES, f"arr_{len(shapes)}")
        count = len(np.atleast_1d(next(iter(inputs.values()))[1]))
        targets, notes = _targets(archive, name, spare, label_key, usual, count)
    return Arrays(inputs, targets, notes)


def _input_keys(
    keys: list[str], shapes: Shapes, name: str, label_key: str | None
) -> Mapping[str, str]:
    """The name of the array for each input."""
    if all(port in keys for port in shapes):
        return {port: port for port in shapes}
    if all(f"arr_{position}" in keys for position in range(len(shapes))):
        return {port: f"arr_{position}" for position, port in enumerate(shapes)}
    if len(shapes) == 1:
        partners = {_labels_of(key) for key in keys if _labels_of(key) != key.lower()}
        labels = {*LABEL_NAMES, *partners, (label_key or "").lower()}
        others = [key for key in keys if key.lower() not in labels]
        if key := _first(keys, _INPUT_KEYS):
            return dict.fromkeys(shapes, key)
        if len(others) == 1:
            return dict.fromkeys(shapes, others[0])
    raise InputError(
        f"cannot tell which arrays of {name} are the model's inputs",
        evidence=[f"it has: {', '.join(keys) or 'none'}", f"the model takes: {', '.join(shapes)}"],
        hint=_naming_hint(shapes),
    )


def _targets(
    archive: zipfile.ZipFile,
    name: str,
    spare: list[str],
    chosen: str | None,
    usual: Iterable[str],
    count: int,
) -> tuple[Array | None, list[str]]:
    """The labels or targets among the `spare` arrays, and notes on what is left unused."""
    notes = []
    if chosen is not None:
        if key := _first(spare, [chosen.lower()]):
            return _array(archive, key), []
        if chosen.lower() == NO_LABELS:
            return None, []
        # The option may be meant for a table that is given beside this file.
        notes.append(f"{name} has no array '{chosen}', so --label-column does not apply to it")

    if key := _first(spare, usual):
        targets = _array(archive, key)
        lists_the_classes = key.lower() == "classes" and targets.shape[:1] != (count,)
        if not lists_the_classes:
            return targets, notes

    for key in spare:
        # An array that cannot be read holds no labels either.
        with suppress(ValueError):
            array = _array(archive, key)
            if count and array.shape[:1] == (count,) and may_be_labels(array):
                raise InputError(
                    f"cannot tell whether the array '{key}' of {name} holds the labels",
                    hint=f"Add --label-column {key} if it does, or --label-column {NO_LABELS}.",
                )
    if spare:
        notes.append(
            f"{name} is read without labels or targets, and without its arrays {', '.join(spare)}; "
            "if one of those holds them, name it with --label-column"
        )
    return None, notes


def _labels_of(key: str) -> str:
    """The usual name for the labels of the array that is called `key`."""
    return "_".join(_LABEL_WORDS.get(word, word) for word in key.lower().split("_"))


def _first(keys: Iterable[str], wanted: Iterable[str]) -> str | None:
    """The first of `wanted` that is among `keys`, in any letter case."""
    spellings = {key.lower(): key for key in keys}
    return next((spellings[key] for key in wanted if key in spellings), None)


def _naming_hint(shapes: Shapes) -> str:
    arrays = ", ".join(f"{port}=..." for port in shapes)
    return f"Name the arrays after the inputs, in a dict or by np.savez(path, {arrays}, y=labels)."


def _array(archive: zipfile.ZipFile, key: str) -> Array:
    """Unpacks a member and maps it, where NumPy would load all of it into memory."""
    # The mapping stays valid after the folder is removed.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        unpacked = Path(folder, "array.npy")
        with archive.open(f"{key}.npy") as source, unpacked.open("wb") as target:
            shutil.copyfileobj(source, target)
        try:
            mapped: Array = np.lib.format.open_memmap(unpacked, "r")
        except ValueError as error:
            if not _is_about_objects(error):
                raise
            with unpacked.open("rb") as file:
                plain = read_plain_objects(file)
            if plain is None:
                raise
            return plain
        return mapped


def _is_about_objects(error: Exception) -> bool:
    """Whether NumPy refused an array because it is pickled."""
    return "Python objects" in str(error)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        if _is_about_objects(error):
            raise InputError(
                f"{name} holds Python objects, which only running its code could load",
                hint="Save samples of one shape as an array of numbers, and labels with none "
                "missing.",
            ) from error
        raise InputError(
            f"{name} is empty, truncated or not NumPy's format",
            evidence=[str(error)[:200]],
            hint="Save it again with np.save or np.savez.",
        ) from error
