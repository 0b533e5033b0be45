"""Opens every kind of Keras file as one kind of thing."""

import builtins
import json
import pickle
import re
import runpy
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import h5py
import numpy as np
import tensorflow as tf

from tinykiln.conversion.job import ModelFile
from tinykiln.conversion.sources import format_of, is_custom, model_files
from tinykiln.errors import InputError, TinykilnError

_UNLISTED = re.compile(
    "Functional|Sequential|Model|TFOpLambda|SlicingOpLambda|TensorFlowOpLayer|Quantize.*"
)
_WRAPPERS = re.compile(rb"QuantizeWrapper|QuantizeLayer|PruneLowMagnitude")


@dataclass(frozen=True)
class FloatModel:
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

    def layers(self) -> list[Any]:
        return list(self.keras._flatten_layers()) if self.keras else []

    def stateful_layers(self) -> list[Any]:
        return [each for each in self.layers() if hasattr(each, "cell") and each.stateful]


@contextmanager
def explained(message: str, hint: str = "") -> Iterator[None]:
    """Keras and TensorFlow raise every kind of exception, often with pages of text."""
    try:
        yield
    except TinykilnError:
        raise
    except Exception as error:
        text = re.sub(
            r"\x1b\[\d*m|<unknown>:0: error: (loc\(.*?\): )?",
            "",
            f"{type(error).__name__}: {error}",
        )
        lines = list(
            dict.fromkeys(line.strip()[:240] for line in text.splitlines() if line.strip())
        )
        evidence = lines if len(lines) <= 5 else [*lines[:3], "...", *lines[-2:]]
        raise InputError(message, evidence=evidence, hint=hint) from error


def load(file: ModelFile) -> FloatModel:
    kind = format_of(file.path)
    hint = "If it uses code of your own, add --custom-layers. If not, copy or save it again."
    with explained(f"cannot load {file.name}", hint):
        if kind == "savedmodel":
            return _saved_model(file)
        version, config = _description(file, kind)
        keras = import_module("tf_keras" if version.startswith(("1", "2")) else "keras")
        layers = list(_layer_configs(json.loads(config)))
        lambdas = [layer for layer in layers if layer["class_name"] == "Lambda"]
        if lambdas and not file.trusted:
            raise InputError(
                f"{file.name} has Lambda layers, and loading them runs code from the file",
                evidence=map(_title, lambdas),
                hint="If you trust the file, add --trust-code.",
            )
        namespace = _namespace(file, keras)
        with ExitStack() as stack:
            # Keras goes by the suffix.
            path = file.path
            if path.suffix != f".{kind}":
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                path = Path(shutil.copy(path, Path(folder, f"model.{kind}")))
            stack.enter_context(_optimization_layers(config.encode()))
            stack.enter_context(keras.utils.custom_object_scope(namespace))
            try:
                model = keras.models.load_model(
                    str(path), namespace, compile=False, safe_mode=not file.trusted
                )
            except Exception:
                _refuse_custom_layers(file, keras, layers)
                raise
        return _from_keras(file.name, keras, model)


@contextmanager
def _optimization_layers(description: bytes) -> Iterator[None]:
    """Lets the wrappers of quantization-aware training and of pruning load, if a model has any."""
    with ExitStack() as stack:
        if _WRAPPERS.search(description):
            stack.enter_context(_toolkit().quantization.keras.quantize_scope())
            stack.enter_context(_toolkit().sparsity.keras.prune_scope())
            for kind in ("QuantizeLayer", "QuantizeWrapper"):
                wrapper = import_module("tf_keras").utils.get_registered_object(kind)
                stack.enter_context(mock.patch.object(wrapper, "build_from_config", _build_inner))
        yield


def _build_inner(wrapper: Any, config: Mapping[str, Any]) -> None:
    """Builds in training's order. Keras's own, for a `.keras` file, gives the wrong weights."""
    if inner := getattr(wrapper, "layer", None):
        several = isinstance((shape := config["input_shape"])[0], list | tuple)
        inner.build(list(map(tf.TensorShape, shape)) if several else tf.TensorShape(shape))
        inner.built = True


def _toolkit() -> Any:
    return import_module("tensorflow_model_optimization")


def _description(file: ModelFile, kind: str | None) -> tuple[str, str]:
    """The version of Keras that saved a file, and the JSON that describes the model."""
    if kind == "keras":
        with zipfile.ZipFile(file.path) as archive:
            version = json.loads(archive.read("metadata.json"))["keras_version"]
            return version, archive.read("config.json").decode()
    with h5py.File(file.path, "r") as archive:
        if "model_config" not in archive.attrs:
            raise InputError(
                f"{file.name} holds no model, only weights or other data",
                hint="Save the whole model with model.save(), not save_weights().",
            )
        texts = archive.attrs.get("keras_version", "2"), archive.attrs["model_config"]
    version, config = (text.decode() if isinstance(text, bytes) else text for text in texts)
    return version, config


def _layer_configs(config: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(config, dict):
        inner = config.get("config")
        is_layer = isinstance(inner, dict) and inner.keys() & {"trainable", "function", "layers"}
        if "class_name" in config and (is_layer or config["class_name"] == "Lambda"):
            yield config
        config = list(config.values())
    for each in config if isinstance(config, list) else ():
        yield from _layer_configs(each)


def _title(layer: Mapping[str, Any]) -> str:
    return f"{layer['config'].get('name')} ({layer['class_name']})"


def _refuse_custom_layers(file: ModelFile, keras: Any, layers: Sequence[Mapping[str, Any]]) -> None:
    unknown = [
        layer
        for layer in layers
        if is_custom(layer.get("module") or "")
        and not hasattr(keras.layers, layer["class_name"])
        and not _UNLISTED.fullmatch(layer["class_name"])
        and keras.utils.get_registered_object(layer["class_name"]) is None
    ]
    if unknown:
        raise InputError(
            f"{file.name} has custom layers, whose code is not in the file",
            evidence=map(_title, unknown),
            hint="Give the Python file that defines them with --custom-layers. It will be run.",
        )


def _namespace(file: ModelFile, keras: Any) -> dict[str, Any]:
    """The user's own classes and functions, by name."""
    if not file.trusted:
        return {}
    with explained(f"cannot run the code for the custom layers of {file.name}"):
        names = pickle.loads(file.namespace) if file.namespace else {}
        names |= runpy.run_path(str(file.script)) if file.script else {}
    names = {name: value for name, value in names.items() if not name.startswith("__")}
    # A Lambda is saved without its module's globals, and so looks for them among the builtins.
    usual = {"tf": tf, "np": np, "keras": keras, "K": keras.backend}
    for name, value in (usual | {"ops": getattr(keras, "ops", None)} | names).items():
        vars(builtins).setdefault(name, value)
    return {name: value for name, value in names.items() if callable(value)}


def _saved_model(file: ModelFile) -> FloatModel:
    """As Keras layers if it can be, since those have names and can be rewritten."""
    text = b"".join(path.read_bytes() for path in model_files(file.path) if path.suffix == ".pb")
    if b"_tf_keras_" in text and (file.trusted or b'"Lambda"' not in text):
        keras = import_module("tf_keras")
        namespace = _namespace(file, keras)
        with suppress(Exception), _optimization_layers(text):
            model = keras.models.load_model(str(file.path), namespace, compile=False)
            if model.inputs:
                return _from_keras(file.name, keras, model)
    loaded = tf.saved_model.load(str(file.path))
    if not loaded.signatures:
        raise InputError(f"{file.name} has no signature", hint="Save it with model.export().")
    function = loaded.signatures.get("serving_default") or next(iter(loaded.signatures.values()))
    specs = function.structured_input_signature[1]
    # A signature's inputs are sorted. The endpoint that Keras 3 exports keeps their order.
    declared = getattr(getattr(loaded, "serve", None), "input_signature", None)
    order = [spec.name for spec in tf.nest.flatten(declared) if spec]
    names = order if set(order) == set(specs) else sorted(specs)
    outputs = sorted(function.structured_outputs, key=lambda name: (len(name), name))

    def call(inputs: Sequence[Any], _alive: object = loaded) -> list[Any]:
        results = function(**dict(zip(names, inputs, strict=True)))
        return [results[name] for name in outputs]

    shapes = {name: _sample_shape(specs[name].shape) for name in names}
    batch = specs[names[0]].shape[0] if specs[names[0]].shape.rank else None
    if batch not in (None, 1):
        raise InputError(
            f"{file.name} takes only batches of {batch}, and a device runs one sample at a time",
            hint="Export it with a batch size of 1 or None, or give the .keras file.",
        )
    return FloatModel(
        file.name, call, shapes, [specs[n].dtype for n in names], outputs, None, batch
    )


def _sample_shape(shape: Any) -> tuple[int | None, ...] | None:
    shape = tf.TensorShape(shape)
    return None if shape.rank is None else tuple(shape.as_list()[1:])


def _in_float32(keras: Any, model: Any) -> Any:
    if any(layer.variable_dtype == "float64" for layer in model._flatten_layers()):
        config, weights = model.to_json().replace('"float64"', '"float32"'), model.get_weights()
        model = keras.models.model_from_json(config)
        model.set_weights(weights)
    for layer in model._flatten_layers():
        if layer.compute_dtype in ("float16", "bfloat16") and layer.variable_dtype == "float32":
            if hasattr(layer, "_set_dtype_policy"):
                layer._set_dtype_policy("float32")
            else:
                layer.dtype_policy = "float32"
    return model


def _from_keras(name: str, keras: Any, model: Any) -> FloatModel:
    if any(type(layer).__name__ == "PruneLowMagnitude" for layer in model._flatten_layers()):
        model = _toolkit().sparsity.keras.strip_pruning(model)
    model = _in_float32(keras, model)
    structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))

    def call(inputs: Sequence[Any]) -> list[Any]:
        packed = (
            tf.nest.pack_sequence_as(structure, inputs) if tf.nest.is_nested(structure) else None
        )
        return list(tf.nest.flatten(model(packed or inputs[0], training=False)))

    if not (inputs := getattr(model, "inputs", None)):
        built = (model.get_build_config() or {}).get("input_shape")
        return FloatModel(name, call, {"input": _sample_shape(built)}, [tf.float32], [], model)
    shapes = {each._keras_history[0].name: _sample_shape(each.shape) for each in inputs}
    results = getattr(model, "_outputs_struct", getattr(model, "_nested_outputs", None))
    outputs = [each._keras_history[0].name for each in model.outputs]
    if isinstance(results, dict) and len(results) == len(outputs):
        outputs = sorted(results)
    stateful = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())
    dtypes, batch = [tf.as_dtype(each.dtype) for each in inputs], inputs[0].shape[0]
    return FloatModel(name, call, shapes, dtypes, outputs, model, batch if stateful else None)
