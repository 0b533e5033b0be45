"""A Keras model to a float graph with a batch of 1, whose nodes are named after its layers."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

from tinykiln.conversion.keras import loops
from tinykiln.conversion.keras.load import FloatModel, explained
from tinykiln.conversion.keras.substitutes import ACTIVATIONS, SUBSTITUTES, UnsupportedError
from tinykiln.conversion.quantize import flatbuffer
from tinykiln.conversion.samples import Preprocessing, Shapes
from tinykiln.conversion.sources import is_custom
from tinykiln.model.graph import Graph, Node

_SCOPE = re.compile(r"tklayer(\d+)")
_WEIGHTED = re.compile(r"conv|depthwise|matmul|einsum|biasadd", re.IGNORECASE)
_AFFINE = ("Rescaling", "Normalization", "BatchNormalization")
_RESHAPING = ("Flatten", "Reshape")
#: The inputs in a tensor, and if there are several, how many of its channels each gives.
_Ports = dict[str, int]


@dataclass(frozen=True)
class Leading:
    """A layer that only scales and shifts an input, and so could be done ahead of the model."""

    name: str
    kind: str
    input: str
    step: Preprocessing


@dataclass(frozen=True)
class Traced:
    graph: Graph
    #: The Keras class of each layer, by name.
    kinds: dict[str, str]
    #: Why layers cannot be converted, by name.
    refusals: dict[str, str]
    leading: Sequence[Leading]


def trace(model: FloatModel, shapes: Shapes, *, without_leading: bool = False) -> Traced:
    tracer = _Tracer(without_leading)

    def run(*inputs: Any) -> list[Any]:
        tracer.raw = {x.ref(): {name: 0} for name, x in zip(shapes, inputs, strict=True)}
        return model.call(inputs) if model.keras else loops.unrolled(model.call, inputs)

    specs = [
        tf.TensorSpec((1, *shape), dtype, f"input{position}")
        for position, (shape, dtype) in enumerate(zip(shapes.values(), model.dtypes, strict=True))
    ]
    hint = "" if model.keras else "Give the .keras file, whose layers tinykiln can rewrite."
    with explained(f"TensorFlow cannot convert {model.name}", hint), tracer.watching(model):
        function = tf.function(run, autograph=False).get_concrete_function(*specs)
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
        # Operators that TFLite lacks come through by name, so that all can be refused at once.
        converter.allow_custom_ops = True
        graph = flatbuffer.read(converter.convert())

    names = _distinct(model.outputs or ["output"] * len(graph.outputs))
    graph = replace(
        graph,
        inputs={name: graph.inputs[spec.name] for name, spec in zip(shapes, specs, strict=True)},
        outputs=dict(zip(names, graph.outputs.values(), strict=True)),
    )
    ends = {tensor: name for name, tensor in graph.outputs.items()}
    nodes = (
        replace(node, name=tracer.owner(node) or ends.get(node.outputs[0]) or _guess(node))
        for node in graph.nodes
        if node.outputs
    )
    kinds = {_name(layer): type(layer).__name__ for layer in tracer.called}
    return Traced(replace(graph, nodes=tuple(nodes)), kinds, tracer.refusals, tracer.leading)


def _distinct(names: Sequence[str]) -> list[str]:
    """A layer's several outputs are numbered, clear of names such as `gru_1` that Keras gave."""
    found: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in itertools.count())
        free = next(each for each in numbered if each not in (*names, *found))
        found.append(free if names.count(name) > 1 else name)
    return found


def _name(layer: Any) -> str:
    return re.sub("[/;]", "_", layer.name)


def _guess(node: Node) -> str:
    """Of a SavedModel that has no Keras layers, there are only TensorFlow's scopes to go by."""
    return flatbuffer.scope_of(node) or node.kind.lower()


@dataclass
class _Tracer:
    without_leading: bool
    #: The tensors that are inputs, at most scaled, shifted, reshaped or joined.
    raw: dict[Any, _Ports] = field(default_factory=dict)
    called: list[Any] = field(default_factory=list)
    refusals: dict[str, str] = field(default_factory=dict)
    leading: list[Leading] = field(default_factory=list)
    #: The stock layer that is being called. Its inner layers mean nothing to the user.
    inside: Any = None

    @contextmanager
    def watching(self, model: FloatModel) -> Iterator[None]:
        layers = [each for each in model.layers() if not hasattr(each, "fit")]
        operations = [op for each in model.layers() for op in getattr(each, "operations", ())]
        watched = {id(each): each for each in (*layers, *operations) if not hasattr(each, "fit")}
        with ExitStack() as stack:
            for layer in watched.values():
                changes = {"call": self._wrapped(layer, layer.call)}
                activation = getattr(vars(layer).get("activation"), "__name__", "")
                if activation in ACTIVATIONS:
                    changes["activation"] = ACTIVATIONS[activation]
                stack.enter_context(mock.patch.dict(vars(layer), changes))
            yield

    def _wrapped(self, layer: Any, call: Callable[..., Any]) -> Callable[..., Any]:
        stock = not is_custom(type(layer).__module__)

        def watched(*args: Any, **kwargs: Any) -> Any:
            outer = self.inside
            if outer is None:
                self.called.append(layer)
                self.inside = layer if stock else None
            try:
                with nullcontext() if outer else tf.name_scope(f"tklayer{len(self.called) - 1}"):
                    result = self._substitute(layer, call, args, kwargs) if stock else None
                    return call(*args, **kwargs) if result is None else result
            finally:
                self.inside = outer

        return tf.autograph.experimental.do_not_convert(watched)  # type: ignore[no-any-return]

    def _substitute(self, layer: Any, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        kind = type(layer).__name__
        if ports := self._ports(layer, args):
            if kind in _AFFINE:
                steps = _affine(call, args[0].shape, list(ports.values()))
                self.leading += map(partial(Leading, _name(layer), kind), ports, steps)
            moved = kind in _AFFINE and self.without_leading
            result = tf.cast(args[0], tf.float32) if moved else call(*args, **kwargs)
            self.raw[result.ref()] = ports
            return result
        try:
            return SUBSTITUTES[kind](layer, *args, **kwargs) if kind in SUBSTITUTES else None
        except UnsupportedError as error:
            self.refusals[_name(self.inside)] = str(error)
            # Something of the right shape lets the layers after it be looked at too.
            x = tf.nest.flatten(args[0])[0]
            shapes = layer.compute_output_shape(tuple(x.shape))
            stand_ins = [
                tf.ones([1, *shape[1:]]) * tf.reduce_mean(x)
                for shape in (shapes if layer.return_state else [shapes])
            ]
            return stand_ins if layer.return_state else stand_ins[0]

    def _ports(self, layer: Any, args: Any) -> _Ports | None:
        """Those of a layer's result, if it is only the inputs' values, scaled and shifted."""
        kind = type(layer).__name__
        if kind not in (*_AFFINE, *_RESHAPING, "Concatenate") or not args:
            return None
        parts = [self.raw.get(x.ref(), {}) for x in tf.nest.flatten(args[0])]
        ports = {name: width for part in parts for name, width in part.items()}
        if kind in _RESHAPING:
            in_order = getattr(layer, "data_format", None) != "channels_first"
            return dict.fromkeys(ports, 0) if in_order and len(ports) == 1 else None
        if kind == "Concatenate":
            last = layer.axis in (-1, len(args[0][0].shape) - 1)
            whole = all(len(part) == 1 for part in parts) and len(ports) == len(parts)
            widths = (x.shape[-1] for x in args[0])
            return dict(zip(ports, widths, strict=True)) if last and whole else None
        return ports

    def owner(self, node: Node) -> str | None:
        """A tensor's name lists what was fused into it, last first, and then equal constants."""
        parts = [
            (int(scopes[-1]), part.rpartition("/")[2])
            for tensor in (*node.outputs[:1], *node.inputs[1:3])
            if tensor and (tensor.data is not None or tensor in node.outputs)
            for part in tensor.name.split(";")
            if (scopes := _SCOPE.findall(part))
        ]
        own = _SCOPE.findall(node.outputs[0].name.partition(";")[0])
        if node.kind.endswith(("CONV_2D", "_CONV", "CONNECTED")) and parts:
            last = int(own[-1]) if own else len(self.called)
            weighted = [i for i, op in parts if _WEIGHTED.search(op)] or [parts[0][0]]
            return _name(self.called[min(weighted, key=lambda i: (i > last, abs(i - last)))])
        return _name(self.called[int(own[-1])]) if own else None


def _affine(call: Callable[..., Any], shape: Any, widths: Sequence[int]) -> list[Preprocessing]:
    """Found by trying the layer, far enough from zero that a large offset costs no precision."""
    far = 2.0**40
    with tf.init_scope():
        offset, distant = (np.float64(call(tf.fill(shape, value))) for value in (0.0, far))
    parts = np.split(
        np.stack([(distant - offset) / far, offset]), np.cumsum(widths)[:-1].astype(int), -1
    )
    return [Preprocessing(*map(_shortest, part)) for part in parts]


def _shortest(values: Any) -> tuple[float, ...]:
    """One value, one for each channel, or all of them."""
    flat = values.ravel()
    period = next(
        n for n in (1, values.shape[-1], flat.size) if (flat.reshape(-1, n) == flat[:n]).all()
    )
    return tuple(flat[:period].tolist())
