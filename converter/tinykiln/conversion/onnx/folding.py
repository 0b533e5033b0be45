"""Computes the nodes whose inputs are all constant, as the arithmetic on shapes is."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from tinykiln.conversion.onnx import runtime
from tinykiln.conversion.onnx.builder import INDEX, GraphBuilder
from tinykiln.conversion.onnx.load import STANDARD_DOMAINS, opset_of
from tinykiln.conversion.onnx.operation import UnmappableError
from tinykiln.conversion.onnx.values import KnownValue, Value
from tinykiln.model.graph import Array, limits

#: The operators whose results have no size until they have run. None is much larger than its input.
_SIZED_BY_VALUES = ("Compress", "NonZero", "Unique")
#: Only a constant this small can be a shape, and so tell the shape of a result.
_LARGEST_SHAPE = 64


class ResultType(NamedTuple):
    shape: list[int]
    dtype: np.dtype[Any]


def result_types(
    model: ModelProto, node: NodeProto, inputs: Sequence[Value | None]
) -> dict[str, ResultType]:
    """The type of each of a node's outputs, by ONNX's own rules."""
    types = {}
    small = {}
    for name, value in zip(node.input, inputs, strict=True):
        if value is None:
            continue
        if isinstance(value, KnownValue):
            dtype = value.data.dtype
            if value.size <= _LARGEST_SHAPE:
                small[name] = numpy_helper.from_array(value.data, name)
        else:
            dtype = np.dtype(np.int64) if value.tensor.dtype == INDEX else value.tensor.dtype
        code = helper.np_dtype_to_tensor_dtype(dtype)
        types[name] = helper.make_tensor_type_proto(code, value.shape)
    domain = "" if node.domain in STANDARD_DOMAINS else node.domain
    schema = onnx.defs.get_schema(node.op_type, opset_of(model, domain), domain)
    opsets = list(model.opset_import)
    inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, small, None, opsets)
    found = {}
    for name in filter(None, node.output):
        tensor = inferred.get(name, onnx.TypeProto()).tensor_type
        dimensions = tensor.shape.dim
        if not tensor.HasField("shape") or not all(d.HasField("dim_value") for d in dimensions):
            raise UnmappableError("gives no tensor of a fixed shape; compute it outside the model")
        shape = [each.dim_value for each in dimensions]
        found[name] = ResultType(shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return found


class ConstantFolder:
    """Has ONNX Runtime run each node, once its results are known to be within the limits."""

    def __init__(self, model: ModelProto, builder: GraphBuilder) -> None:
        self._model = model
        self._builder = builder
        #: A session for each node without its names. Shapes take the same few, many times over.
        self._sessions: dict[bytes, Any] = {}
        #: The steps of a loop then share what does not change, such as the parts of its weights.
        self._results: dict[tuple[bytes, tuple[Value | None, ...]], list[KnownValue]] = {}

    def fold(self, node: NodeProto, inputs: Sequence[Value | None]) -> list[Value | None]:
        constants = {
            f"input{position}": np.array(value.data)
            for position, value in enumerate(inputs)
            if isinstance(value, KnownValue)
        }
        alone = self._alone(node, constants)
        form = alone.SerializeToString()
        key = (form, tuple(inputs))
        if key not in self._results:
            self._require_room(node, inputs)
            if form not in self._sessions:
                self._sessions[form] = runtime.session(alone)
            arrays = self._sessions[form].run(None, constants)
            self._results[key] = [KnownValue(np.asarray(array)) for array in arrays]
        results = iter(self._results[key])
        return [next(results) if name else None for name in node.output]

    def _require_room(self, node: NodeProto, inputs: Sequence[Value | None]) -> None:
        if node.op_type in _SIZED_BY_VALUES:
            sizes = [value.size * len(value.shape) for value in inputs if value]
        else:
            types = result_types(self._model, node, inputs)
            sizes = [math.prod(each.shape) for each in types.values()]
        for size in sizes:
            self._builder.require_room(size)
            self._builder.tally.add(limits.ALL_VALUES, size)

    def _alone(self, node: NodeProto, constants: dict[str, Array]) -> ModelProto:
        """A model of just this node."""
        nameless = NodeProto(
            op_type=node.op_type,
            domain=node.domain,
            attribute=node.attribute,
            input=[name and f"input{position}" for position, name in enumerate(node.input)],
            output=[name and f"output{position}" for position, name in enumerate(node.output)],
        )
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(data.dtype), None)
            for name, data in constants.items()
        ]
        outputs = [ValueInfoProto(name=name) for name in nameless.output if name]
        graph = helper.make_graph([nameless], "constant", inputs, outputs)
        return helper.make_model(graph, opset_imports=self._model.opset_import)
