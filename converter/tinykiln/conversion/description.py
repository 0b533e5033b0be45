"""What a `.keras` or `.h5` file says about its model, read without TensorFlow."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tinykiln.conversion import installation
from tinykiln.conversion.accuracy import Form
from tinykiln.conversion.job import ModelFile
from tinykiln.conversion.sources import format_of
from tinykiln.errors import InputError, TinykilnError

#: The JSON object of one layer, with its `class_name` and its `config`.
LayerConfig = Mapping[str, Any]
#: One sample's shape for each input, in the model's order. A free dimension is None.
DeclaredShapes = dict[str, tuple[int | None, ...]]


@dataclass(frozen=True)
class ModelDescription:
    #: Whether Keras 1 or 2 saved the model, so that tf-keras has to load it.
    legacy: bool
    #: Every layer and operation, including those inside other layers.
    layers: list[LayerConfig]
    #: None if only Keras can tell, as for a subclassed model.
    input_shapes: DeclaredShapes | None
    #: How its output decides between classes, if its loss says that it gives logits.
    logits: Form | None


def describe(file: ModelFile) -> ModelDescription | None:
    """None for a SavedModel. Refuses a file that is damaged, or that would run code unasked."""
    kind = format_of(file.path)
    if kind not in ("keras", "h5"):
        return None
    read = _read_archive if kind == "keras" else _read_hdf5
    try:
        version, model, training = read(file)
        legacy = version.startswith(("1.", "2."))
        description = ModelDescription(
            legacy, list(_layers_in(model)), _input_shapes(model), _logits_form(training)
        )
    except TinykilnError:
        raise
    except Exception as error:  # zipfile, zlib, h5py and json share no base class
        raise InputError(
            f"cannot load {file.name}: it is truncated or corrupt",
            evidence=[str(error)[:200]],
            hint="Copy or save the model again.",
        ) from error
    lambdas = [title(layer) for layer in description.layers if layer["class_name"] == "Lambda"]
    if lambdas and not file.trusted:
        raise InputError(
            f"{file.name} has Lambda layers, and loading them runs code from the file",
            evidence=lambdas,
            hint="If you trust the file, add --trust-code.",
        )
    return description


def title(layer: LayerConfig) -> str:
    return f"{layer['config'].get('name')} ({layer['class_name']})"


def _read_archive(file: ModelFile) -> tuple[str, LayerConfig, Any]:
    """The version of Keras that saved the file, the model, and how that was compiled."""
    with zipfile.ZipFile(file.path) as archive:
        version = json.loads(archive.read("metadata.json"))["keras_version"]
        model = json.loads(archive.read("config.json"))
        return version, model, model.get("compile_config")


def _read_hdf5(file: ModelFile) -> tuple[str, LayerConfig, Any]:
    """The version of Keras that saved the file, the model, and how that was compiled."""
    with installation.require("h5py").File(file.path, "r") as archive:
        if "model_config" not in archive.attrs:
            raise InputError(
                f"{file.name} holds no model, only weights or other data",
                hint="Save the whole model with model.save(), not save_weights().",
            )
        version = archive.attrs.get("keras_version", "2.0")
        model = json.loads(archive.attrs["model_config"])
        return _text(version), model, json.loads(archive.attrs.get("training_config", "null"))


def _logits_form(training: Any) -> Form | None:
    """`training` is the JSON of the arguments of `compile`, or None."""
    match training:
        case {"loss": {"class_name": str(name), "config": {"from_logits": True}}}:
            if "Categorical" in name:
                return Form.SCORES
            if "Binary" in name:
                return Form.THRESHOLD
    return None


def _text(attribute: str | bytes) -> str:
    return attribute.decode() if isinstance(attribute, bytes) else attribute


def _layers_in(value: Any) -> Iterator[LayerConfig]:
    children = value if isinstance(value, list) else []
    if isinstance(value, dict):
        if _is_layer(value):
            yield value
        children = list(value.values())
    for child in children:
        yield from _layers_in(child)


def _is_layer(value: Mapping[str, Any]) -> bool:
    """Initializers, regularizers and tensors have a class and a config too."""
    config = value.get("config")
    if "class_name" not in value or not isinstance(config, dict):
        return False
    if value["class_name"] == "Lambda" or "inbound_nodes" in value:
        return True
    return any(key in config for key in ("trainable", "function", "layers"))


def _input_shapes(model: LayerConfig) -> DeclaredShapes | None:
    config = model["config"]
    if model["class_name"] not in ("Sequential", "Functional", "Model") or "layers" not in config:
        return None
    inputs = {
        layer["config"]["name"]: layer["config"]
        for layer in config["layers"]
        if layer["class_name"] == "InputLayer"
    }
    is_sequential = model["class_name"] == "Sequential"
    shapes = {}
    for name in list(inputs) if is_sequential else _names_in(config["input_layers"]):
        settings = inputs.get(name, {})
        # Keras 3 renamed the setting.
        shape = settings.get("batch_shape") or settings.get("batch_input_shape")
        if isinstance(shape, dict):
            # This is how Keras 2 writes a tuple in a .keras file.
            shape = shape.get("items")
        if not isinstance(shape, list):
            return None
        shapes[name] = tuple(shape[1:])
    return shapes or None


def _names_in(inputs: Any) -> Iterator[str]:
    """Inputs are nested in lists and dictionaries. Each is `[layer name, node, output]`."""
    if isinstance(inputs, dict):
        # Keras orders them by their keys.
        for key in sorted(inputs):
            yield from _names_in(inputs[key])
    elif isinstance(inputs, list) and inputs and isinstance(inputs[0], str):
        yield inputs[0]
    elif isinstance(inputs, list):
        for each in inputs:
            yield from _names_in(each)
