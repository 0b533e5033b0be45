"""`.npy` and `.npz` files."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np

from tinykiln.conversion.samples.dataset import Dataset, Shapes, assemble, fitted
from tinykiln.errors import InputError
from tinykiln.model.graph import Array

_INPUT_KEYS = ("x", "x_train", "images", "data", "samples", "inputs", "features")
_LABEL_KEYS = ("y", "labels", "label", "targets", "target")
_PARTNERS = {"x": "y", "images": "labels", "data": "labels"}


def read_npy(path: Path, name: str, shapes: Shapes) -> Dataset:
    if len(shapes) > 1:
        raise InputError(
            f"{name} holds one array, and the model has {len(shapes)} inputs", hint=_savez(shapes)
        )
    [(key, shape)] = shapes.items()
    with _reading(name):
        array = np.lib.format.open_memmap(path, "r")
    return assemble(name, {key: fitted(array, shape, name)}, None)


def read_npz(path: Path, name: str, shapes: Shapes, *, batched: bool = False) -> Dataset:
    """With `batched`, the arrays may have an axis of batches ahead of the samples."""
    with _reading(name), zipfile.ZipFile(path) as archive:
        keys = [key.removesuffix(".npy") for key in archive.namelist() if key.endswith(".npy")]
        chosen = _input_keys(keys, shapes, name)
        arrays = {port: _mapped(archive, key) for port, key in chosen.items()}
        spare = [key for key in keys if key not in chosen.values()]
        # The labels of x_test are y_test, and those of train_images are train_labels.
        own = _partner(next(iter(chosen.values())))
        label_key = _first(spare, (own, *_LABEL_KEYS, f"arr_{len(shapes)}"))
        targets = _mapped(archive, label_key) if label_key else None
    columns = {
        port: fitted(array, shapes[port], f"{name} ('{chosen[port]}')", batched=batched)
        for port, array in arrays.items()
    }
    first = next(iter(shapes))
    if targets is not None and targets.ndim > 1 and len(columns[first]) > len(arrays[first]):
        targets = targets.reshape(-1, *targets.shape[2:])
    return assemble(name, columns, targets)


def _input_keys(keys: list[str], shapes: Shapes, name: str) -> Mapping[str, str]:
    if all(port in keys for port in shapes):
        return {port: port for port in shapes}
    if all(f"arr_{position}" in keys for position in range(len(shapes))):
        return {port: f"arr_{position}" for position, port in enumerate(shapes)}
    labels = {*_LABEL_KEYS, *(_partner(key) for key in keys if _partner(key) != key.lower())}
    others = [key for key in keys if key.lower() not in labels]
    key = _first(keys, _INPUT_KEYS) or (others[0] if len(others) == 1 else None)
    if len(shapes) == 1 and key:
        return dict.fromkeys(shapes, key)
    raise InputError(
        f"cannot tell which arrays of {name} are the model's inputs",
        evidence=[f"it has: {', '.join(keys) or 'none'}", f"the model takes: {', '.join(shapes)}"],
        hint=_savez(shapes),
    )


def _partner(key: str) -> str:
    return "_".join(_PARTNERS.get(word, word) for word in key.lower().split("_"))


def _first(keys: Iterable[str], wanted: Iterable[str]) -> str | None:
    spellings = {key.lower(): key for key in keys}
    return next((spellings[key] for key in wanted if key in spellings), None)


def _savez(shapes: Shapes) -> str:
    arrays = ", ".join(f"{port}=..." for port in shapes)
    return f"Name the arrays after the inputs, in a dict or by np.savez(path, {arrays}, y=labels)."


def _mapped(archive: zipfile.ZipFile, key: str) -> Array:
    """NumPy would load the whole member. The mapping outlives the unpacked file's name."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        unpacked = Path(folder, "array.npy")
        with archive.open(f"{key}.npy") as source, unpacked.open("wb") as target:
            shutil.copyfileobj(source, target)
        array: Array = np.lib.format.open_memmap(unpacked, "r")
        return array


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        if "Python objects" in str(error):
            raise InputError(
                f"{name} holds Python objects, which only running its code could load",
                hint="Save plain arrays of numbers, with samples of one shape.",
            ) from error
        raise InputError(
            f"{name} is empty, truncated or not NumPy's format",
            evidence=[str(error)[:200]],
            hint="Save it again with np.save or np.savez.",
        ) from error
