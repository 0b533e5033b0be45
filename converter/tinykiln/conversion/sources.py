"""Tells what kind of model a file holds, and takes its digest, without importing TensorFlow."""

import hashlib
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any, Literal, Protocol, runtime_checkable

from tinykiln.conversion import importers, unquantized
from tinykiln.conversion.importers import Importer
from tinykiln.errors import InputError
from tinykiln.model import graph as graphs

ModelFormat = Literal[
    "tflite", "keras", "h5", "savedmodel", "onnx", "folder", "pytorch", "zip", "unknown"
]

#: The packages whose layers load without the user's code.
_STOCK_PACKAGES = ("builtins", "keras", "tf_keras", "tensorflow", "tensorflow_model_optimization")
#: Before version 1.6, PyTorch began a file with a pickle of this number.
_PYTORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_PYTORCH_SUFFIXES = (".pt", ".pth", ".pt2", ".ptl", ".torchscript")
#: An ONNX file has no signature. It starts with the field that holds the format's version, which
#: is at least 3, and goes on with the tag of another field of `ModelProto`.
_ONNX_START = re.compile(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
_FORMATS_READ = (
    "Give a .keras, .h5, .onnx or .tflite file, or the folder that holds saved_model.pb."
)


@runtime_checkable
class KerasModel(Protocol):
    """A `keras.Model`, of Keras 2 or 3."""

    @property
    def name(self) -> str: ...
    def get_weights(self) -> Any: ...
    def save(self, filepath: str, /) -> Any: ...


def format_of(path: Path) -> ModelFormat:
    """Goes by content, since Keras 2 wrote HDF5 under any name, `.keras` included."""
    try:
        if path.is_dir():
            return "savedmodel" if (path / "saved_model.pb").exists() else "folder"
        with path.open("rb") as file:
            start = file.read(32)
        if start[4:8] == b"TFL3":
            return "tflite"
        if start.startswith(b"\x89HDF"):
            return "h5"
        if start.startswith(b"PK\x03\x04"):
            return _archive_format(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if _ONNX_START.match(start):
        return "onnx"
    return "pytorch" if _PYTORCH_MAGIC in start else "unknown"


def _archive_format(path: Path) -> ModelFormat:
    """Looks only at the members' names. PyTorch's are pickles, and loading one would run code."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return "zip"
    if "config.json" in members:
        return "keras"
    if any(PurePosixPath(member).name == "data.pkl" for member in members):
        return "pytorch"
    return "zip"


def importer_for(path: Path) -> Importer | None:
    """What converts a model, or None if it is for the `.tflite` reader to take as it is or refuse.

    A file of any other format that we can recognize is refused, with the way to convert it.
    """
    kind = format_of(path)
    suffix = path.suffix.lower()
    if kind in ("keras", "h5", "savedmodel"):
        return importers.KERAS
    if kind == "tflite":
        return _importer_of_tflite(path)
    if kind == "onnx" or (kind == "unknown" and suffix == ".onnx"):
        return importers.ONNX
    if kind == "folder" or path.name == "saved_model.pb":
        raise InputError(f"{path} is not a model", hint=_FORMATS_READ)
    if kind == "pytorch" or suffix in _PYTORCH_SUFFIXES:
        raise InputError(
            f"{path} is a PyTorch file, which tinykiln does not load, since that would run code",
            hint="Export the model with "
            'torch.onnx.export(model.eval(), (example_input,), "model.onnx"), and give that file.',
        )
    if suffix in (".keras", ".h5", ".hdf5"):
        fault = "truncated, corrupt or not a Keras model" if path.stat().st_size else "empty"
        raise InputError(f"cannot load {path}: it is {fault}", hint="Copy or save the model again.")
    if kind == "zip":
        raise InputError(f"{path} is a zip archive, and not a Keras model", hint=_FORMATS_READ)
    return _importer_of_tflite(path)


def _importer_of_tflite(path: Path) -> Importer | None:
    """For a `.tflite` file or a C array. The reader refuses a file that is neither."""
    graph = graphs.read(path)
    if not unquantized.layers(graph):
        return None
    unquantized.refuse_custom_operators(str(path), graph)
    return importers.TFLITE


def model_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # A SavedModel's folder may hold other things, such as the .tflite made from it.
    parts = (*path.glob("*.pb"), *path.glob("variables/**/*"), *path.glob("assets/**/*"))
    return sorted(part for part in parts if part.is_file())


def digest(root: Path, files: Iterable[Path]) -> str:
    """Digests the files' contents, and their names below `root`, which give images a class."""
    total = hashlib.sha256(root.suffix.lower().encode())
    for path in files:
        try:
            with path.open("rb") as file:
                total.update(bytes(path.relative_to(root)))
                total.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
    return total.hexdigest()


def is_custom(module: str) -> bool:
    """Whether a module's layers are someone's own, and not those of Keras or TensorFlow."""
    return module.partition(".")[0] not in _STOCK_PACKAGES
