"""Opens every kind of Keras file as one kind of thing."""

import builtins
import inspect
import json
import pickle
import re
import runpy
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

from tinykiln.conversion.description import describe, title
from tinykiln.conversion.installation import require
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
    description = describe(file)
    hint = "If it uses code of your own, add --custom-layers. If not, copy or save it again."
    with explained(f"cannot load {file.name}", hint):
        if description is None:
            return _saved_model(file)
        keras = require("tf_keras" if description.legacy else "keras")
        layers = description.layers
        namespace = _namespace(file, keras)
        with ExitStack() as stack:
            # Keras goes by the suffix.
            path = file.path
            if path.suffix != f".{kind}":
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                path = Path(shutil.copy(path, Path(folder, f"model.{kind}")))
            stack.enter_context(_optimization_layers(json.dumps(layers).encode()))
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
                wrapper = require("tf_keras").utils.get_registered_object(kind)
                stack.enter_context(mock.patch.object(wrapper, "build_from_config", _build_inner))
        yield


def _build_inner(wrapper: Any, config: Mapping[str, Any]) -> None:
    """Builds in training's order. Keras's own, for a `.keras` file, gives the wrong weights."""
    if inner := getattr(wrapper, "layer", None):
        several = isinstance((shape := config["input_shape"])[0], list | tuple)
        inner.build(list(map(tf.TensorShape, shape)) if several else tf.TensorShape(shape))
        inner.built = True


def _toolkit() -> Any:
    return require("tensorflow_model_optimization")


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
            evidence=map(title, unknown),
            hint="Give the Python file that defines them with --custom-layers. It will be run.",
        )


def _namespace(file: ModelFile, keras: Any) -> dict[str, Any]:
    """The user's own classes and functions, by name."""
    if not file.trusted:
        return {}
    with explained(f"cannot run the code for the custom layers of {file.name}"):
        names = pickle.loads(file.namespace) if file.namespace else {}
        names |= _run_script(file.script) if file.script else {}
    names = {name: value for name, value in names.items() if not name.startswith("__")}
    # A Lambda is saved without its module's globals, and so looks for them among the builtins.
    usual = {"tf": tf, "np": np, "keras": keras, "K": keras.backend}
    for name, value in (usual | {"ops": getattr(keras, "ops", None)} | names).items():
        vars(builtins).setdefault(name, value)
    return {name: value for name, value in names.items() if callable(value)}


def _run_script(script: Path) -> dict[str, Any]:
    """Runs a file so that it can import its neighbours and its package. Returns what it defines."""
    root = script.parent
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    # The folders stay on the path, since a layer may import something when it is first called.
    sys.path[:0] = [str(script.parent), str(root)]
    module_name = ".".join(script.relative_to(root).with_suffix("").parts)
    names = runpy.run_path(str(script), run_name=module_name)
    for module in filter(inspect.ismodule, list(names.values())):
        if Path(vars(module).get("__file__") or "").is_relative_to(root):
            # A layer may be defined in a neighbour that the file imports as a whole.
            names = {name: value for name, value in vars(module).items() if callable(value)} | names
    return names


def _saved_model(file: ModelFile) -> FloatModel:
    """As Keras layers if it can be, since those have names and can be rewritten."""
    text = b"".join(path.read_bytes() for path in model_files(file.path) if path.suffix == ".pb")
    if b"_tf_keras_" in text and (file.trusted or b'"Lambda"' not in text):
        keras = require("tf_keras")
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
