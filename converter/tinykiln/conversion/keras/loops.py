"""Unrolls the loops of a SavedModel that has no Keras layers to substitute.

Its graph is traced again, operator by operator. Lists of tensors become Python lists, and the
arithmetic on loop counters is done at once, so that no loop or list reaches the converter.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.tensor_util import try_evaluate_constant
from tensorflow.python.ops.control_flow_util_v2 import get_func_graph

from tinykiln.conversion.keras.carried import Carried
from tinykiln.conversion.quantize.original import STEP

_MOST_STEPS = 2000


def unrolled(
    call: Callable[[Sequence[Any]], list[Any]], inputs: Sequence[Any], carried: Carried
) -> list[Any]:
    """What `call` gives, computed without loops. Their variables are added to `carried`."""
    function = tf.function(call, autograph=False).get_concrete_function(inputs)
    library = function.graph.as_graph_def().library
    if not any(node.op.endswith("While") for each in library.function for node in each.node_def):
        return call(inputs)
    return _replay(function.graph, [*inputs, *function.captured_inputs], carried)


def _replay(graph: Any, arguments: Sequence[Any], carried: Carried) -> list[Any]:
    values = {tensor.name: value for tensor, value in zip(graph.inputs, arguments, strict=True)}
    for op in graph.get_operations():
        if op.type not in ("Placeholder", "NoOp"):
            results = _apply(op, [values[tensor.name] for tensor in op.inputs], carried)
            values.update(zip((tensor.name for tensor in op.outputs), results, strict=True))
    return [values[tensor.name] for tensor in graph.outputs]


def _apply(op: Any, inputs: list[Any], carried: Carried) -> Sequence[Any]:
    if op.type in ("Identity", "IdentityN"):
        return inputs
    if op.type.endswith("PartitionedCall"):
        return _replay(_function(op, "f"), inputs, carried)
    if op.type.endswith("While"):
        return _loop(op, inputs, carried)
    if op.type in _LISTS:
        return [_LISTS[op.type](*inputs)]
    # The attributes that start with an underscore hold shapes with a free batch size.
    settings = {key: value for key, value in op.node_def.attr.items() if not key.startswith("_")}
    graph = tf.compat.v1.get_default_graph()
    copy = graph.create_op(op.type, inputs, name=op.name, attrs=settings)
    return [_folded(tensor) for tensor in copy.outputs]


def _folded(tensor: Any) -> Any:
    """A counter or a condition as a constant, if its value is known already."""
    value = try_evaluate_constant(tensor) if tensor.dtype in (tf.int32, tf.bool) else None
    return tensor if value is None else tf.constant(value)


def _function(op: Any, attribute: str) -> Any:
    return get_func_graph(op, [tensor.shape for tensor in op.inputs], op.get_attr(attribute).name)


def _loop(op: Any, firsts: list[Any], carried: Carried) -> list[Any]:
    condition = _function(op, "cond")
    body = _function(op, "body")
    values = firsts
    for step in itertools.count():
        if not _known(_replay(condition, values, carried)[0]):
            break
        if step == _MOST_STEPS:
            raise ValueError(f"the loop {op.name} has more than {_MOST_STEPS} steps")
        with tf.name_scope(f"{op.name}/{STEP}{step}"):
            values = _replay(body, values, carried)
    for first, last in zip(firsts, values, strict=True):
        if tf.is_tensor(first) and last is not first:
            carried.add(first, last)
    return values


def _known(tensor: Any) -> Any:
    if (value := tf.get_static_value(tensor)) is None:
        raise ValueError(f"{tensor.name} steers a loop, and depends on the input")
    return value


def _with_item(items: list[Any], index: Any, item: Any) -> list[Any]:
    return [item if position == _known(index) else each for position, each in enumerate(items)]


_LISTS: Mapping[str, Callable[..., Any]] = {
    "TensorListFromTensor": lambda tensor, _: tf.unstack(tensor),
    "TensorListReserve": lambda _, count: [None] * int(_known(count)),
    "TensorListGetItem": lambda items, index, _: items[_known(index)],
    "TensorListSetItem": _with_item,
    "TensorListStack": lambda items, _: tf.stack(items),
}
