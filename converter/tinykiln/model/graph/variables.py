"""Turns TFLite's resource variables into state: tensors that have `initial` values."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from tinykiln.errors import InputError
from tinykiln.model.graph.model import Node, Tensor

_ARITY = {"VAR_HANDLE": (0, 1), "READ_VARIABLE": (1, 1), "ASSIGN_VARIABLE": (2, 0)}


def resolve_variables(
    nodes: Sequence[Node], subgraph: Callable[[int], Sequence[Node]]
) -> tuple[Node, ...]:
    """Drops VAR_HANDLE and CALL_ONCE. READ_VARIABLE reads a state; ASSIGN_VARIABLE makes it."""
    handles: dict[Tensor | None, Hashable] = {}
    states: dict[Hashable, Tensor] = {}

    def resolve(node: Node) -> Node | None:
        if node.kind not in _ARITY:
            return node
        if (len(node.inputs), len(node.outputs)) != _ARITY[node.kind]:
            raise _refusal(f"{node.kind} has the wrong number of operands")
        if node.kind == "VAR_HANDLE":
            container, name = node.options.get("container"), node.options.get("shared_name")
            handles[node.outputs[0]] = (container or b"", name)
            return None
        handle, value = node.inputs[0], (*node.inputs, *node.outputs)[1]
        if handle is None or value is None or handle not in handles or value.dtype == object:
            raise _refusal(f"{node.kind} does not name a numeric variable")
        if handles[handle] not in states:
            # Unless CALL_ONCE assigns it, TFLite Micro fills its bytes with the zero point.
            fill = value.zero_points[:1].sum().astype(np.int8)
            initial = np.full(value.nbytes, fill).view(value.dtype).reshape(value.shape)
            states[handles[handle]] = replace(
                value, name=handle.name, data=None, index=None, initial=initial
            )
        state = states[handles[handle]]
        if (state.size, state.dtype) != (value.size, value.dtype):
            raise _refusal(f"variable '{handle.name}' changes its size or type")
        if node.kind == "READ_VARIABLE":
            return replace(node, inputs=(state,))
        return replace(node, inputs=(value,), outputs=(state,))

    def initialize(node: Node) -> None:
        value = node.inputs[0] if node.kind == "ASSIGN_VARIABLE" else None
        if value is None or value.data is None:
            raise _refusal(f"its variables are initialized by {node.kind}, not from constants")
        initial = node.outputs[0].initial
        assert initial is not None
        initial[...] = value.data.reshape(initial.shape)

    resolved: list[Node] = []
    called = set()
    for node in nodes:
        if node.kind != "CALL_ONCE":
            resolved.extend(filter(None, [resolve(node)]))
        elif (index := node.options.get("init_subgraph_index", 0)) not in called:
            if any(earlier.kind in _ARITY for earlier in resolved):
                raise _refusal("it uses a variable ahead of CALL_ONCE")
            called.add(index)
            for step in filter(None, map(resolve, subgraph(index))):
                initialize(step)
    return tuple(resolved)


def _refusal(cause: str) -> InputError:
    return InputError(
        f"the model's variables cannot be used: {cause}",
        hint="Pass the state through the model's inputs and outputs instead.",
    )
