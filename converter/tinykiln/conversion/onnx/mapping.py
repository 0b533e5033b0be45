"""Walks an ONNX graph: folds what is constant, and hands each other node to its function."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from tinykiln.conversion.onnx.batch import FixedBatch
from tinykiln.conversion.onnx.builder import INDEX, GraphBuilder
from tinykiln.conversion.onnx.folding import ConstantFolder, result_types
from tinykiln.conversion.onnx.load import CORRUPT, STANDARD_DOMAINS, opset_of
from tinykiln.conversion.onnx.names import LayerNames
from tinykiln.conversion.onnx.operation import (
    MAPPERS,
    TAKE_CONSTANTS,
    TAKE_INTEGERS,
    Operation,
    UnmappableError,
)
from tinykiln.conversion.onnx.parts import joined
from tinykiln.conversion.onnx.rounding import needless_roundings
from tinykiln.conversion.onnx.topology import all_nodes, names_read, needed_nodes
from tinykiln.conversion.onnx.values import (
    ComputedValue,
    KnownValue,
    Value,
    known,
    reshaped,
    with_rank,
)
from tinykiln.conversion.quantize.refusals import refusal
from tinykiln.conversion.runtimes import explained
from tinykiln.errors import InputError
from tinykiln.model.graph import FLOAT, Node, limits

import_module("tinykiln.conversion.onnx.operators")

#: The kind of the node that stands for one that cannot be converted, so that the walk can go on
#: and one error can name them all. Its option "reason" has the sentence.
REFUSED = "REFUSED"
_DOMAINS = (*STANDARD_DOMAINS, "ai.onnx.ml", "com.microsoft")
#: By a part of the operator's name. The first that fits is taken.
_REMEDIES = {
    "Random": "draw the random numbers outside the model",
    "Multinomial": "end the model at its logits, and draw from them outside it",
    "Bernoulli": "call model.eval() before exporting",
    "Scan": "use an LSTM or a GRU, or a Python loop",
    "NonMaxSuppression": "end the model ahead of it, and pick the boxes in C",
    "TopK": "end the model ahead of it, and sort in C",
    "FT": "compute the spectrogram ahead of the model",
    "Tree": "tinykiln takes neural networks",
    "SVM": "tinykiln takes neural networks",
}
_OTHERWISE = "compute it outside the model, or build it from what docs/models.md lists"


class GraphMapper:
    def __init__(
        self, model: ModelProto, name: str, builder: GraphBuilder, batch: FixedBatch
    ) -> None:
        #: The operator of the first node of each layer, by the layer's name.
        self.kinds: dict[str, str] = {}
        self._model = model
        self._name = name
        self._builder = builder
        self._batch = batch
        self._folder = ConstantFolder(model, builder)
        #: A view takes time and memory too, though it adds no tensor to the builder's tally.
        self._tally = limits.Tally()
        self._values: dict[str, Value] = {}
        self._makers: dict[Value, Operation] = {}
        nodes = list(all_nodes(model.graph.node))
        self._needless_roundings = needless_roundings(model.graph)
        self._names = LayerNames(nodes)
        self._wanted = {name for node in model.graph.node for name in names_read(node)}
        self._wanted |= {output.name for output in model.graph.output}

    def run(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """The value of each of the model's outputs."""
        self._values |= inputs
        graph = self._model.graph
        return dict(zip((each.name for each in graph.output), self._walk(graph), strict=True))

    def _walk(self, graph: GraphProto, step: int | None = None) -> list[Value]:
        """The graph's outputs. `step` counts the times that the body of a loop has been walked."""
        for tensor in () if step else graph.initializer:
            with explained(f"cannot read the weights '{tensor.name}' of {self._name}", CORRUPT):
                self._values[tensor.name] = KnownValue(numpy_helper.to_array(tensor))
        outputs = [each.name for each in graph.output]
        hint = f"Check any --input-shape against the model. {CORRUPT}"
        for node in needed_nodes(graph.node, outputs):
            self._tally.add(limits.UNROLLED_OPERATORS, 1)
            self._tally.add(limits.UNROLLED_OPERANDS, len(node.input))
            layer = self._builder.layer = self._names.of(node)
            title = f"{layer} ({node.op_type})"
            count = len(self._builder.nodes)
            naming = nullcontext() if step is None else self._builder.step(node.output[0], step)
            with explained(f"cannot make sense of layer {title} of {self._name}", hint), naming:
                self._add(node, title)
            if len(self._builder.nodes) > count:
                self.kinds.setdefault(layer, node.op_type)
        return [self._value(name) for name in outputs]

    def _value(self, name: str) -> Value:
        if name not in self._values:
            raise InputError(f"{self._name} reads '{name}', which nothing computes", hint=CORRUPT)
        return self._values[name]

    def _add(self, node: NodeProto, title: str) -> None:
        given = [self._value(name) if name else None for name in node.input]
        self._tally.add(limits.USED_VALUES, sum(value.size for value in given if value))
        op = Operation(
            kind=node.op_type,
            inputs=self._batch.inputs(node, given),
            attributes={
                each.name: _plain(helper.get_attribute_value(each)) for each in node.attribute
            },
            opset=opset_of(self._model),
            output_count=len(node.output),
            wanted=[at for at, name in enumerate(node.output) if name in self._wanted],
            builder=self._builder,
            makers=self._makers,
        )
        try:
            results = self._results(node, op)
            if any(at >= len(results) or results[at] is None for at in op.wanted):
                raise UnmappableError("gives more than its result; use only its first output")
        except UnmappableError as error:
            results = self._stand_ins(node, op, f"{title} {error}")
        for name, value in zip(node.output, results, strict=False):
            if name and value is not None:
                self._tally.add(limits.ALL_VALUES, value.size)
                self._values[name] = value
                self._makers.setdefault(value, op)

    def _results(self, node: NodeProto, op: Operation) -> Sequence[Value | None]:
        given = [value for value in op.inputs if value is not None]
        computed = [value for value in given if isinstance(value, ComputedValue)]
        if node.domain not in _DOMAINS:
            raise UnmappableError(f"is a custom operator of {node.domain}; {_OTHERWISE}")
        if op.kind == "If":
            if computed:
                raise UnmappableError("branches on a computed value; choose outside the model")
            is_true = op.constant(0, "conditions").data.item()
            return self._walk(op.attribute("then_branch" if is_true else "else_branch"))
        if op.kind == "Loop":
            return self._unrolled(op)
        remedy = next((words for clue, words in _REMEDIES.items() if clue in op.kind), None)
        if not computed and op.kind not in TAKE_CONSTANTS and remedy is None:
            return self._folder.fold(node, op.inputs)
        is_real = all(value.tensor.dtype == FLOAT and not value.integers for value in computed)
        if is_real and node.output[0] in self._needless_roundings:
            return [op.x]
        if op.kind not in MAPPERS:
            raise UnmappableError(f"has no int8 kernel; {remedy or _OTHERWISE}")

        scaling = next((value.integers for value in computed if value.integers), None)
        if scaling and op.kind not in TAKE_INTEGERS:
            raise UnmappableError("works on quantized integers; put DequantizeLinear ahead of it")
        result = MAPPERS[op.kind](op)
        results = result if isinstance(result, Sequence) else [result]
        states_its_scales = op.kind == "DequantizeLinear" or op.kind.startswith(
            ("QLinear", "QGemm")
        )
        if scaling is None or states_its_scales:
            return results
        # The operator only moves or picks values, so its results are quantized as its inputs are.
        return [
            replace(each, integers=scaling) if isinstance(each, ComputedValue) else each
            for each in results
        ]

    def _unrolled(self, op: Operation) -> list[Value]:
        """Runs a Loop, as which tf2onnx writes Keras 3's recurrent layers.

        It gives the last of each value that it carries, and then every step of each other result.
        """
        layer = self._builder.layer
        body = op.attribute("body")
        most = op.setting("counts of steps", 0, math.inf)
        goes_on = op.optional(1) or known(True, np.bool_)
        carried = [op.value(position) for position in range(2, len(op.inputs))]
        steps: list[list[Value]] = []
        while len(steps) < np.min(most):
            if isinstance(goes_on, ComputedValue):
                raise UnmappableError("ends on a computed value; give it a fixed number of steps")
            if op.optional(1) and not goes_on.data.all():
                break
            self._tally.add(limits.LOOP_STEPS, 1)
            given = [known(len(steps), np.int64), goes_on, *carried]
            self._values.update(zip((each.name for each in body.input), given, strict=True))
            goes_on, *results = self._walk(body, len(steps))
            carried = results[: len(carried)]
            steps.append([with_rank(x, len(x.shape) + 1) for x in results[len(carried) :]])
        self._builder.layer = layer
        return [*carried, *(joined(self._builder, each, 0) for each in zip(*steps, strict=True))]

    def _stand_ins(self, node: NodeProto, op: Operation, reason: str) -> list[Value | None]:
        """Results of the right shapes. If those are not known, the walk ends with the refusal."""
        builder = self._builder
        try:
            inferred = result_types(self._model, node, op.inputs)
        except Exception as error:
            raise refusal(self._name, reasons(builder.nodes, reason)) from error
        sources = [value.tensor for value in op.inputs if isinstance(value, ComputedValue)]
        results: dict[str, Value] = {}
        for name, (shape, dtype) in inferred.items():
            stored = {"b": dtype, "i": INDEX, "u": INDEX}.get(dtype.kind, FLOAT)
            tensor = builder.add(REFUSED, *sources, shape=shape, dtype=stored, reason=reason)
            results[name] = reshaped(builder.view(tensor), shape)
        return [results.get(name) for name in node.output]


def reasons(nodes: Iterable[Node], *more: str) -> list[str]:
    """The sentences of those nodes that are refused, and `more`, each of them once."""
    refused = [node.options["reason"] for node in nodes if node.kind == REFUSED]
    return list(dict.fromkeys([*refused, *more]))


def _plain(attribute: Any) -> Any:
    """An attribute's value, with text as `str` and a tensor as an array."""
    if isinstance(attribute, list):
        return list(map(_plain, attribute))
    if isinstance(attribute, TensorProto):
        return numpy_helper.to_array(attribute)
    return attribute.decode(errors="replace") if isinstance(attribute, bytes) else attribute
