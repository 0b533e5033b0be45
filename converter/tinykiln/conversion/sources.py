"""Keras models as files, and their identity, without importing TensorFlow."""

import hashlib
import inspect
import re
import warnings
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from tinykiln.errors import InputError

#: The packages whose layers load without the user's code.
_STOCK_PACKAGES = ("builtins", "keras", "tf_keras", "tensorflow", "tensorflow_model_optimization")
_SETTING = re.compile(r"(activation|constraint|function|initializer|regularizer)$")


@runtime_checkable
class KerasModel(Protocol):
    """A `keras.Model`, of Keras 2 or 3."""

    @property
    def name(self) -> str: ...
    def get_weights(self) -> Any: ...
    def save(self, filepath: str, /) -> Any: ...


def format_of(path: Path) -> str | None:
    """Goes by content, as Keras 2 wrote HDF5 under any name, `.keras` included."""
    try:
        if path.is_dir():
            return "savedmodel" if (path / "saved_model.pb").exists() else "folder"
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return {b"PK\x03\x04": "keras", b"\x89HDF": "h5"}.get(start)


def is_keras(path: Path) -> bool:
    """Whether a model needs converting. If not, it can only be a `.tflite`."""
    kind = format_of(path)
    if kind == "folder" or path.name == "saved_model.pb":
        raise InputError(
            f"{path} is not a model",
            hint="Give a .keras, .h5 or .tflite file, or the folder that holds saved_model.pb.",
        )
    if kind is None and path.suffix.lower() in (".keras", ".h5", ".hdf5"):
        fault = "not a Keras model" if path.stat().st_size else "empty"
        raise InputError(f"{path} is {fault}", hint="Copy or save the model again.")
    return kind is not None


def model_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # A SavedModel's folder may hold other things, such as the .tflite made from it.
    parts = (*path.glob("*.pb"), *path.glob("variables/*"), *path.glob("assets/*"))
    return sorted(part for part in parts if part.is_file())


def digest(root: Path, files: Iterable[Path]) -> str:
    """Of the contents, and of the names below `root`, which give images their classes."""
    total = hashlib.sha256(root.suffix.lower().encode())
    for path in files:
        try:
            with path.open("rb") as file:
                total.update(bytes(path.relative_to(root)))
                total.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
    return total.hexdigest()


def save(model: Any, folder: Path) -> tuple[Path, bytes, str]:
    """Gives a live model's file, the pickled code that loading it needs, and its digest."""
    import cloudpickle

    # Keras 2's own format is the one that its quantization wrappers survive.
    legacy = any(each.__module__.startswith("tf_keras") for each in type(model).__mro__)
    keras = import_module("tf_keras" if legacy else "keras")
    path = folder / ("model.h5" if legacy and model._is_graph_network else "model.keras")
    try:
        if not model.built:
            raise ValueError("it has not been built; start it with a keras.Input, or call it once")
        with warnings.catch_warnings(action="ignore"):
            model.save(str(path))
        namespace = cloudpickle.dumps(dict(_user_code(model, keras)))
        # The saved file has a date in it, so it cannot stand for the model.
        identity = hashlib.sha256(model.to_json().encode() + namespace)
    except Exception as error:
        raise InputError(
            f"cannot save the model '{model.name}' for the converter",
            evidence=str(error).strip().splitlines()[:6],
        ) from error
    for weights in model.get_weights():
        identity.update(weights.tobytes())
    return path, namespace, identity.hexdigest()


def _user_code(model: Any, keras: Any) -> Iterator[tuple[str, Any]]:
    """Custom layers and their custom settings, and the globals that Lambda layers refer to."""
    for layer in model._flatten_layers():
        function = getattr(layer, "function", None) or getattr(layer, "_function", None)
        values = (value for key, value in vars(layer).items() if _SETTING.search(key))
        parts = [each for value in values if callable(value) for each in (value, type(value))]
        for each in (type(layer), *parts):
            if (inspect.isclass(each) or inspect.isfunction(each)) and is_custom(each.__module__):
                yield each.__name__, each
                yield keras.utils.get_registered_name(each), each
        if inspect.isfunction(function) and is_custom(function.__module__):
            names = function.__code__.co_names
            yield from (
                (key, function.__globals__[key]) for key in names if key in function.__globals__
            )


def is_custom(module: str) -> bool:
    return module.partition(".")[0] not in _STOCK_PACKAGES
