"""Saves a Keras model that is in memory, with its own code, so that the worker can load it."""

import hashlib
import inspect
import re
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tinykiln.conversion.description import describe
from tinykiln.conversion.installation import require
from tinykiln.conversion.job import ModelFile
from tinykiln.conversion.sources import is_custom
from tinykiln.errors import InputError

#: The attributes of a layer that may hold a function or an object of the user's.
_SETTING = re.compile(r"(activation|constraint|function|initializer|regularizer)$")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def save(model: Any, folder: Path, script: Path | None) -> ModelFile:
    # Keras 2's own format is the one that its quantization wrappers survive.
    path = folder / ("model.h5" if _is_legacy(model) and model._is_graph_network else "model.keras")
    with _saving(model), warnings.catch_warnings(action="ignore"):
        if not model.built:
            raise ValueError("it has not been built; start it with a keras.Input, or call it once")
        model.save(str(path))
    namespace, digest = identify(model)
    # The loss tells the accuracy check whether the model gives logits.
    description = describe(ModelFile(path, model.name, trusted=True))
    if description and description.logits:
        digest += description.logits.name
    return ModelFile(path, model.name, True, script, namespace, digest)


def identify(model: Any) -> tuple[bytes, str]:
    """Returns the user's code that a model needs, pickled, and a digest of that and the model."""
    keras = require("tf_keras" if _is_legacy(model) else "keras")
    cloudpickle = require("cloudpickle")
    with _saving(model):
        config = model.to_json()
        namespace = _pickled(cloudpickle, _user_code(model, config, keras))
    digest = hashlib.sha256(config.encode() + namespace)
    for weights in model.get_weights():
        digest.update(weights.tobytes())
    return namespace, digest.hexdigest()


def _is_legacy(model: Any) -> bool:
    return any(each.__module__.startswith("tf_keras") for each in type(model).__mro__)


@contextmanager
def _saving(model: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Keras and pickle raise every kind
        raise InputError(
            f"cannot save the model '{model.name}' for the converter",
            evidence=str(error).strip().splitlines()[:6],
        ) from error


def _user_code(model: Any, config: str, keras: Any) -> dict[str, Any]:
    """The user's classes and functions that the model needs, by the names that Keras asks for."""
    registered = keras.utils.get_custom_objects()
    names = {name: value for name, value in registered.items() if f'"{name}"' in config}
    for layer in model._flatten_layers():
        for part in _parts(layer):
            is_code = inspect.isclass(part) or inspect.isfunction(part)
            if is_code and is_custom(part.__module__):
                names[part.__name__] = part
                names[keras.utils.get_registered_name(part)] = part
        # Keras saves the function of a Lambda layer without the globals that it refers to.
        function = getattr(layer, "function", None) or getattr(layer, "_function", None)
        if inspect.isfunction(function) and is_custom(function.__module__):
            for name in function.__code__.co_names:
                if name in function.__globals__:
                    names[name] = function.__globals__[name]
    return names


def _parts(layer: Any) -> Iterator[Any]:
    yield type(layer)
    for attribute, value in vars(layer).items():
        if _SETTING.search(attribute) and callable(value):
            yield value
            yield type(value)


def _pickled(cloudpickle: Any, names: dict[str, Any]) -> bytes:
    """Pickles the user's code as it is in memory, which may differ from its files by now."""
    with suppress(Exception), ExitStack() as stack:
        already = cloudpickle.list_registry_pickle_by_value()
        for name, module in list(sys.modules.items()):
            if name not in already and _is_users(name, module):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return bytes(cloudpickle.dumps(names))
    # A module holds something that cannot be pickled, so the worker has to import it.
    return bytes(cloudpickle.dumps(names))


def _is_users(name: str, module: Any) -> bool:
    """Whether a module is Python source that neither Python nor pip has installed."""
    # Asking for an attribute would make a lazy module load itself.
    attributes = vars(module) if inspect.ismodule(module) else {}
    file = str(attributes.get("__file__"))
    if attributes.get("__name__") != name or not file.endswith(".py"):
        return False
    return not (
        name.partition(".")[0] == "tinykiln"
        or file.startswith(_STANDARD_LIBRARY)
        or "site-packages" in file
        or "dist-packages" in file
    )
