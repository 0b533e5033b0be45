"""Loads a `.keras` file, an `.h5` file or a SavedModel, as a function from inputs to outputs."""

import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from tinykiln.conversion.accuracy import Form
from tinykiln.conversion.description import LayerConfig, ModelDescription, describe, title
from tinykiln.conversion.installation import require
from tinykiln.conversion.job import ModelFile
from tinykiln.conversion.keras import side_effects, user_code, wrappers
from tinykiln.conversion.runtimes import explained
from tinykiln.conversion.sources import format_of, is_custom, model_files
from tinykiln.errors import InputError

#: Classes that Keras can load, though they are not in `keras.layers`.
_UNLISTED = re.compile(
    "Functional|Sequential|Model|TFOpLambda|SlicingOpLambda|TensorFlowOpLayer|Quantize.*"
)


@dataclass(frozen=True)
class FloatModel:
    """A loaded model, whichever Keras and format it came from."""

    name: str
    #: From a batch of each input to a batch of each output.
    call: Callable[[Sequence[Any]], list[Any]]
    #: One sample's shape, as far as the model fixes it, and its type.
    shapes: Mapping[str, tuple[int | None, ...] | None]
    dtypes: Sequence[Any]
    outputs: Sequence[str]
    #: The `keras.Model`, or None for a SavedModel that holds only a graph.
    keras: Any = None
    #: The batch size, if the model runs with no other.
    batch: int | None = None
    #: How its output decides between classes, if its loss says that it gives logits.
    logits: Form | None = None

    def layers(self) -> list[Any]:
        return list(self.keras._flatten_layers()) if self.keras else []

    def stateful_layers(self) -> list[Any]:
        return [each for each in self.layers() if hasattr(each, "cell") and each.stateful]


def load(file: ModelFile) -> FloatModel:
    description = describe(file)
    hint = "If it uses code of your own, add --custom-layers. If not, copy or save it again."
    with explained(f"cannot load {file.name}", hint):
        if description is None:
            return _saved_model(file)
        return replace(_keras_file(file, description), logits=description.logits)


def _keras_file(file: ModelFile, description: ModelDescription) -> FloatModel:
    keras = require("tf_keras" if description.legacy else "keras")
    namespace = _namespace(file, keras)
    kind = format_of(file.path)
    with ExitStack() as stack:
        path = file.path
        if path.suffix != f".{kind}":
            # Keras goes by the suffix.
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            path = Path(shutil.copy(path, Path(folder, f"model.{kind}")))
        stack.enter_context(wrappers.loadable(json.dumps(description.layers).encode()))
        stack.enter_context(keras.utils.custom_object_scope(namespace))
        try:
            model = keras.models.load_model(
                str(path), namespace, compile=False, safe_mode=not file.trusted
            )
        except Exception:
            if kind == "h5" and not description.legacy:
                _refuse_bare_operations(file, keras, description.layers)
            _refuse_custom_layers(file, keras, description.layers)
            raise
    return _from_keras(file.name, keras, model)


def _namespace(file: ModelFile, keras: Any) -> dict[str, Any]:
    with explained(f"cannot run the code for the custom layers of {file.name}"):
        return user_code.namespace(file, keras)


def _refuse_bare_operations(file: ModelFile, keras: Any, layers: Sequence[LayerConfig]) -> None:
    """Keras 3 writes `x / 127.5` or `keras.ops.abs(x)` into an `.h5`, and cannot read it back."""
    names = set(_operation_names(keras.Operation, keras.Layer))
    # Some share a name with a layer, as Subtract does, but only a layer can be trainable.
    operations = [
        layer
        for layer in layers
        if layer["class_name"] in names and "trainable" not in layer["config"]
    ]
    if operations:
        raise InputError(
            f"{file.name} has operations outside layers, and Keras 3 cannot load those from an .h5",
            evidence=map(title, operations),
            hint='Save the model as .keras, with model.save("model.keras").',
        )


def _operation_names(base: Any, layer_class: Any) -> Iterator[str]:
    for subclass in base.__subclasses__():
        if subclass is not layer_class:
            yield subclass.__name__
            yield from _operation_names(subclass, layer_class)


def _refuse_custom_layers(file: ModelFile, keras: Any, layers: Sequence[LayerConfig]) -> None:
    unknown = [
        layer
        for layer in layers
        if is_custom(layer.get("module") or "")
        and not hasattr(keras.layers, layer["class_name"])
        and not _UNLISTED.fullmatch(layer["class_name"])
        and keras.utils.get_registered_object(layer["class_name"]) is None
        and keras.utils.get_registered_object(layer.get("registered_name")) is None
    ]
    if not unknown:
        return
    hint = "Give the Python file that defines them with --custom-layers. It will be run."
    if file.script:
        hint = f"{file.script.name} does not define or import them."
    raise InputError(
        f"{file.name} has custom layers, whose code is not in the file",
        evidence=map(title, unknown),
        hint=hint,
    )


def _saved_model(file: ModelFile) -> FloatModel:
    """Loads it as Keras layers if it can, since those have names and can be rewritten."""
    if not file.trusted and (operators := side_effects.operators_with_side_effects(file.path)):
        raise InputError(
            f"{file.name} has operators that can reach files or other things outside the model",
            evidence=[", ".join(operators)],
            hint="Export it without them or, if you trust it, add --trust-code.",
        )
    text = b"".join(path.read_bytes() for path in model_files(file.path) if path.suffix == ".pb")
    if b"_tf_keras_" in text and (file.trusted or b'"Lambda"' not in text):
        keras = require("tf_keras")
        namespace = _namespace(file, keras)
        with wrappers.loadable(text), suppress(Exception):
            model = keras.models.load_model(str(file.path), namespace, compile=False)
            if model.inputs:
                return _from_keras(file.name, keras, model)
    return _signature(file)


def _signature(file: ModelFile) -> FloatModel:
    """Loads a SavedModel as the plain function that it serves."""
    loaded = tf.saved_model.load(str(file.path))
    if not loaded.signatures:
        raise InputError(f"{file.name} has no signature", hint="Save it with model.export().")
    function = loaded.signatures.get("serving_default") or next(iter(loaded.signatures.values()))
    specs = function.structured_input_signature[1]
    # A signature's inputs are sorted. The endpoint that Keras 3 exports keeps their order.
    declared = getattr(getattr(loaded, "serve", None), "input_signature", None)
    order = [spec.name for spec in tf.nest.flatten(declared) if spec]
    names = order if set(order) == set(specs) else sorted(specs)
    # Sorting by length first puts output_2 before output_10.
    outputs = sorted(function.structured_outputs, key=lambda name: (len(name), name))

    # The function's variables last only as long as something refers to the loaded object.
    def call(inputs: Sequence[Any], _owner: object = loaded) -> list[Any]:
        results = function(**dict(zip(names, inputs, strict=True)))
        return [results[name] for name in outputs]

    first_shape = specs[names[0]].shape
    batch = first_shape[0] if first_shape.rank else None
    if batch not in (None, 1):
        raise InputError(
            f"{file.name} takes only batches of {batch}, and a device runs one sample at a time",
            hint="Export it with a batch size of 1 or None, or give the .keras file.",
        )
    shapes = {name: _sample_shape(specs[name].shape) for name in names}
    dtypes = [specs[name].dtype for name in names]
    return FloatModel(file.name, call, shapes, dtypes, outputs, None, batch)


def _sample_shape(batch_shape: Any) -> tuple[int | None, ...] | None:
    shape = tf.TensorShape(batch_shape)
    return None if shape.rank is None else tuple(shape.as_list()[1:])


def _in_float32(keras: Any, model: Any) -> Any:
    """Gives a float64 or mixed-precision model the one type that the converter takes."""
    if any(layer.variable_dtype == "float64" for layer in model._flatten_layers()):
        weights = model.get_weights()
        model = keras.models.model_from_json(model.to_json().replace('"float64"', '"float32"'))
        model.set_weights(weights)
    for layer in model._flatten_layers():
        if layer.compute_dtype in ("float16", "bfloat16") and layer.variable_dtype == "float32":
            # The method is Keras 2's.
            if hasattr(layer, "_set_dtype_policy"):
                layer._set_dtype_policy("float32")
            else:
                layer.dtype_policy = "float32"
    return model


def _from_keras(name: str, keras: Any, model: Any) -> FloatModel:
    model = _in_float32(keras, wrappers.stripped(model))
    # Inputs and outputs may be nested in lists and dictionaries. Keras 3 renamed the attributes.
    nested_inputs = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
    nested_outputs = getattr(model, "_outputs_struct", getattr(model, "_nested_outputs", None))

    def call(inputs: Sequence[Any]) -> list[Any]:
        argument = inputs[0]
        if tf.nest.is_nested(nested_inputs):
            argument = tf.nest.pack_sequence_as(nested_inputs, inputs)
        return list(tf.nest.flatten(model(argument, training=False)))

    inputs = getattr(model, "inputs", None)
    if not inputs:
        # A subclassed model knows only the shape that it was built with.
        built = (model.get_build_config() or {}).get("input_shape")
        return FloatModel(name, call, {"input": _sample_shape(built)}, [tf.float32], [], model)

    shapes = {_layer_name(each): _sample_shape(each.shape) for each in inputs}
    dtypes = [tf.as_dtype(each.dtype) for each in inputs]
    outputs = [_layer_name(each) for each in model.outputs]
    if isinstance(nested_outputs, dict) and len(nested_outputs) == len(outputs):
        outputs = sorted(nested_outputs)
    stateful = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())
    batch = inputs[0].shape[0] if stateful else None
    return FloatModel(name, call, shapes, dtypes, outputs, model, batch)


def _layer_name(tensor: Any) -> str:
    """The name of the layer that makes a symbolic tensor."""
    return str(tensor._keras_history[0].name)
