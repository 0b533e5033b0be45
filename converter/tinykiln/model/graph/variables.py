"""Turns TFLite's resource variables into state, which is tensors with `initial` values, and back.

In a file, VAR_HANDLE names a variable, and READ_VARIABLE and ASSIGN_VARIABLE take that handle.
CALL_ONCE runs another subgraph, which assigns the initial values. In a `Graph` there are no
handles and no CALL_ONCE: the state is the input of READ_VARIABLE and the output of
ASSIGN_VARIABLE.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from tinykiln.errors import InputError
from tinykiln.model.graph.model import Node, Tensor
from tinykiln.model.graph.names import layer_name

READ = "READ_VARIABLE"
ASSIGN = "ASSIGN_VARIABLE"
_HANDLE = "VAR_HANDLE"
#: How many inputs and outputs each of these operators has in a file.
_OPERAND_COUNTS = {_HANDLE: (0, 1), READ: (1, 1), ASSIGN: (2, 0)}


def resolve_variables(
    nodes: Sequence[Node], subgraph: Callable[[int], Sequence[Node]]
) -> tuple[Node, ...]:
    """From a file's nodes to a graph's. `subgraph` gives the nodes that a CALL_ONCE runs."""
    variables = _Variables()
    resolved: list[Node] = []
    called = set()
    for node in nodes:
        if node.kind != "CALL_ONCE":
            if result := variables.resolve(node):
                resolved.append(result)
            continue
        number = node.options.get("init_subgraph_index", 0)
        if number in called:
            continue
        if any(earlier.kind in (READ, ASSIGN) for earlier in resolved):
            raise _refusal("it uses a variable ahead of CALL_ONCE")
        called.add(number)
        for step in subgraph(number):
            if result := variables.resolve(step):
                _initialize(result)
    return tuple(resolved)


class _Variables:
    def __init__(self) -> None:
        #: The container and name of the variable that each handle stands for.
        self._names: dict[Tensor, Hashable] = {}
        self._states: dict[Hashable, Tensor] = {}

    def resolve(self, node: Node) -> Node | None:
        """The node as a graph has it, or None for a VAR_HANDLE."""
        if node.kind not in _OPERAND_COUNTS:
            return node
        if (len(node.inputs), len(node.outputs)) != _OPERAND_COUNTS[node.kind]:
            raise _refusal(f"{node.kind} has the wrong number of operands")
        if node.kind == _HANDLE:
            container = node.options.get("container") or b""
            self._names[node.outputs[0]] = (container, node.options.get("shared_name"))
            return None
        handle = node.inputs[0]
        value = node.outputs[0] if node.kind == READ else node.inputs[1]
        if handle is None or value is None or handle not in self._names or value.dtype == object:
            raise _refusal(f"{node.kind} does not name a numeric variable")
        state = self._state(handle, value)
        if node.kind == READ:
            return replace(node, inputs=(state,))
        # It has no output to be named by.
        name = layer_name(ASSIGN, [handle.name]) or node.name
        return replace(node, name=name, inputs=(value,), outputs=(state,))

    def _state(self, handle: Tensor, value: Tensor) -> Tensor:
        """The variable's tensor. It takes its form from the first value that is read or written."""
        name = self._names[handle]
        if name not in self._states:
            # Unless CALL_ONCE assigns it, TFLite Micro fills its bytes with the zero point.
            zero_point = value.zero_points[0] if len(value.zero_points) else np.int64(0)
            content = np.full(value.nbytes, zero_point.astype(np.int8))
            initial = content.view(value.dtype).reshape(value.shape)
            self._states[name] = replace(
                value, name=handle.name, data=None, index=None, initial=initial
            )
        state = self._states[name]
        if (state.size, state.dtype) != (value.size, value.dtype):
            raise _refusal(f"variable '{handle.name}' changes its size or type")
        return state


def _initialize(node: Node) -> None:
    """Does what one node of an initializing subgraph does."""
    value = node.inputs[0] if node.kind == ASSIGN else None
    if value is None or value.data is None:
        raise _refusal(f"its variables are initialized by {node.kind}, not from constants")
    initial = node.outputs[0].initial
    assert initial is not None
    initial[...] = value.data.reshape(initial.shape)


def _refusal(cause: str) -> InputError:
    return InputError(
        f"the model's variables cannot be used: {cause}",
        hint="Pass the state through the model's inputs and outputs instead.",
    )


def with_resource_variables(nodes: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """From a graph's nodes to a file's: those of the main subgraph, and of the initializing one."""
    declarations: list[Node] = []
    body: list[Node] = []
    initializer: list[Node] = []
    handles: dict[Tensor, Tensor] = {}
    for node in nodes:
        if node.kind not in (READ, ASSIGN):
            body.append(node)
            continue
        state = node.inputs[0] if node.kind == READ else node.outputs[0]
        assert state is not None
        if state not in handles:
            handle = Tensor("", (), np.dtype(object))
            handles[state] = handle
            options = {"container": b"", "shared_name": f"state{len(handles)}".encode()}
            declaration = Node(_HANDLE, node.name, (), (handle,), options)
            declarations.append(declaration)
            initial = replace(state, data=state.initial, initial=None)
            initializer += [declaration, Node(ASSIGN, node.name, (handle, initial), (), {})]
        if node.kind == READ:
            body.append(replace(node, inputs=(handles[state],)))
        else:
            body.append(replace(node, inputs=(handles[state], *node.inputs), outputs=()))
    if not handles:
        return body, []
    call = Node("CALL_ONCE", "", (), (), {"init_subgraph_index": 1})
    return [call, *declarations, *body], initializer
