"""From a Keras model to a float graph with a batch of 1, whose nodes are named after its layers."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import tensorflow as tf

from tinykiln.conversion.keras import loops, recurrent
from tinykiln.conversion.keras.leading import LeadingLayers
from tinykiln.conversion.keras.load import FloatModel
from tinykiln.conversion.keras.substitutes import ACTIVATIONS, SUBSTITUTES, UnsupportedError
from tinykiln.conversion.quantize.original import Traced
from tinykiln.conversion.runtimes import explained
from tinykiln.conversion.samples import Shapes
from tinykiln.conversion.sources import is_custom
from tinykiln.model.graph import Graph, Node, Tensor, parse
from tinykiln.model.graph.names import layer_name, naming_clues
from tinykiln.model.operators import traits_of

#: Each call of a layer is traced in a scope of this name and the call's number.
_SCOPE = "tklayer"
_SCOPE_NUMBER = re.compile(rf"{_SCOPE}(\d+)")
_WEIGHTED_OPERATION = re.compile(r"conv|depthwise|matmul|einsum|biasadd", re.IGNORECASE)


def trace(model: FloatModel, shapes: Shapes, *, without_leading: bool = False) -> Traced:
    tracer = _Tracer(model, list(shapes), without_leading)
    specs = [
        tf.TensorSpec((1, *shape), dtype, f"input{position}")
        for position, (shape, dtype) in enumerate(zip(shapes.values(), model.dtypes, strict=True))
    ]
    state_specs = tracer.recurrence.specs()
    hint = "" if model.keras else "Give the .keras file, whose layers tinykiln can rewrite."
    with explained(f"TensorFlow cannot convert {model.name}", hint), tracer.watching():
        graph = _convert(tracer.run, [*specs, *state_specs])

    sources = {tensor.name: tensor for tensor in graph.inputs.values()}
    results = list(graph.outputs.values())
    count = len(results) - len(state_specs)
    names = _distinct(model.outputs or ["output"] * count)
    graph = replace(
        graph,
        inputs={name: sources[spec.name] for name, spec in zip(shapes, specs, strict=True)},
        outputs=dict(zip(names, results[:count], strict=True)),
    )
    last_states = results[count:]
    state_layers = [_name(layer) for layer in tracer.recurrence.owners()]
    # The converter renames an output's tensor, which then no longer shows its layer.
    output_names = dict(zip(results, [*names, *state_layers], strict=True))
    graph = _named(graph, tracer.called, output_names)
    stateful = [_name(layer) for layer in tracer.called if getattr(layer, "stateful", False)]
    graph = recurrent.with_fused_lstms(graph, stateful)
    first_states = [sources[spec.name] for spec in state_specs]
    return Traced(
        graph=recurrent.with_variables(graph, state_layers, first_states, last_states),
        kinds={_name(layer): type(layer).__name__ for layer in tracer.called},
        refusals=tracer.refusals,
        leading=tracer.leading.found,
        recurrent={name: names[position] for name, position in tracer.state_outputs.items()},
    )


def _convert(run: Callable[..., list[Any]], specs: Sequence[Any]) -> Graph:
    function = tf.function(run, autograph=False).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    # Operators that TFLite lacks come through by name, so that all can be refused at once.
    converter.allow_custom_ops = True
    return parse(converter.convert(), limited=False)


def _distinct(names: Sequence[str]) -> list[str]:
    """A layer's several outputs are numbered, clear of names such as `gru_1` that Keras gave."""
    found: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in itertools.count())
        free = next(each for each in numbered if each not in (*names, *found))
        found.append(free if names.count(name) > 1 else name)
    return found


def _name(layer: Any) -> str:
    """The layer's name, without the characters that divide a tensor's name."""
    return re.sub("[/;]", "_", layer.name)


def _is_model(layer: Any) -> bool:
    return hasattr(layer, "fit")


class _Tracer:
    """Runs the model once, with every layer's `call` replaced by one that watches it."""

    def __init__(self, model: FloatModel, inputs: Sequence[str], without_leading: bool) -> None:
        self.leading = LeadingLayers(leave_out=without_leading)
        self.recurrence = recurrent.Recurrence(model.stateful_layers())
        #: The layer of each call, in order.
        self.called: list[Any] = []
        self.refusals: dict[str, str] = {}
        #: For each input that is a recurrent layer's state, the position of its output.
        self.state_outputs: Mapping[str, int] = {}
        self._model = model
        self._inputs = inputs
        #: The stock layer that is being called. Its inner layers mean nothing to the user.
        self._inside: Any = None

    def run(self, *tensors: Any) -> list[Any]:
        """From the model's inputs and then its stateful layers' state, to the like outputs."""
        inputs = tensors[: len(self._inputs)]
        by_name = dict(zip(self._inputs, inputs, strict=True))
        self.leading.start(by_name)
        self.recurrence.start(tensors[len(inputs) :])
        if self._model.keras:
            outputs = self._model.call(inputs)
        else:
            outputs = loops.unrolled(self._model.call, inputs, self.recurrence.carried)
        self.state_outputs = self.recurrence.carried.pairs(by_name, outputs)
        return [*outputs, *self.recurrence.finish()]

    @contextmanager
    def watching(self) -> Iterator[None]:
        layers = self._model.layers()
        operations = [op for layer in layers for op in getattr(layer, "operations", ())]
        watched = {id(each): each for each in (*layers, *operations) if not _is_model(each)}
        with ExitStack() as stack:
            for layer in watched.values():
                changes = {"call": self._wrapped(layer, layer.call)}
                activation = getattr(vars(layer).get("activation"), "__name__", "")
                if activation in ACTIVATIONS:
                    changes["activation"] = ACTIVATIONS[activation]
                stack.enter_context(mock.patch.dict(vars(layer), changes))
            yield

    def _wrapped(self, layer: Any, call: Callable[..., Any]) -> Callable[..., Any]:
        is_stock = not is_custom(type(layer).__module__)

        def compute(args: Any, kwargs: Any) -> Any:
            result = self._substitute(layer, call, args, kwargs) if is_stock else None
            return call(*args, **kwargs) if result is None else result

        def watched(*args: Any, **kwargs: Any) -> Any:
            if self._inside is not None:
                return compute(args, kwargs)
            self.called.append(layer)
            self._inside = layer if is_stock else None
            try:
                with tf.name_scope(f"{_SCOPE}{len(self.called) - 1}"):
                    return compute(args, kwargs)
            finally:
                self._inside = None

        unconverted: Callable[..., Any] = tf.autograph.experimental.do_not_convert(watched)
        return unconverted

    def _substitute(self, layer: Any, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """A stock layer's result, or None to leave it to the layer's own `call`."""
        kind = type(layer).__name__
        result = self.leading.call(layer, _name(layer), call, args, kwargs)
        if result is not None:
            return result
        if kind in recurrent.CELLS and self._inside is layer:
            # The model calls this cell itself, with no recurrent layer around it.
            result = call(*args, **kwargs)
            self.recurrence.carried.add(args[1] if len(args) > 1 else kwargs["states"], result[1])
            return result
        substitute = self.recurrence.call if kind in recurrent.LAYERS else SUBSTITUTES.get(kind)
        if substitute is None:
            return None
        try:
            return substitute(layer, *args, **kwargs)
        except UnsupportedError as error:
            self.refusals[_name(self._inside)] = str(error)
            return _stand_in(layer, tf.nest.flatten(args[0])[0])


def _stand_in(layer: Any, x: Any) -> Any:
    """Results of the right shapes for a refused recurrent layer, so that the trace can go on."""

    def shaped(shape: Sequence[int]) -> Any:
        return tf.ones([1, *shape[1:]]) * tf.reduce_mean(x)

    shapes = layer.compute_output_shape(tuple(x.shape))
    return [shaped(shape) for shape in shapes] if layer.return_state else shaped(shapes)


def _named(graph: Graph, called: Sequence[Any], output_names: Mapping[Tensor, str]) -> Graph:
    """Names each node after the layer that it comes from."""
    nodes = []
    for node in graph.nodes:
        if not node.outputs:
            continue
        number = _call_number(node, len(called))
        if number is not None:
            name = _name(called[number])
        elif node.outputs[0] in output_names:
            name = output_names[node.outputs[0]]
        else:
            # Of a SavedModel that has no Keras layers, there are only TensorFlow's scopes to go by.
            clues = naming_clues(node.inputs, node.outputs)
            name = layer_name(node.kind, clues) or node.kind.lower()
        nodes.append(replace(node, name=name))
    return replace(graph, nodes=tuple(nodes))


def _call_number(node: Node, count: int) -> int | None:
    """Which of the `count` calls of a layer made the node, if its tensors' names show that.

    A tensor's name lists what was fused into it, last first, and then any equal constants.
    """
    output = node.outputs[0]
    scopes = _SCOPE_NUMBER.findall(output.name.partition(";")[0])
    last_fused = int(scopes[-1]) if scopes else None
    if not traits_of(node.kind).weighted:
        return last_fused

    # A convolution belongs to the layer with the weights, not to the activation fused into it.
    constants = [each for each in node.inputs[1:3] if each is not None and each.data is not None]
    mentioned = []
    weighted = []
    for tensor in (output, *constants):
        for part in tensor.name.split(";"):
            if scopes := _SCOPE_NUMBER.findall(part):
                mentioned.append(int(scopes[-1]))
                if _WEIGHTED_OPERATION.search(part.rpartition("/")[2]):
                    weighted.append(int(scopes[-1]))
    if not weighted:
        return mentioned[0] if mentioned else None
    # The weights' layer is the nearest ahead of the last one fused. The others only share them.
    earlier = [each for each in weighted if each <= (count if last_fused is None else last_fused)]
    return max(earlier) if earlier else min(weighted)
