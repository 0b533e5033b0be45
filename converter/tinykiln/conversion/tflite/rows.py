"""Follows the tensors in which a loop gathers its results, one row at each step.

Done as the file has it, each step would copy all the rows. Here a step only notes which tensor
each row is, and the rows are joined once. TensorFlow's own tensor lists are followed likewise.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tinykiln.conversion.quantize.links import reshaping
from tinykiln.conversion.unquantized import list_operation
from tinykiln.errors import InputError
from tinykiln.model.graph import FLOAT, Node, Tensor, constant, limits


class GatheredRows:
    def __init__(self, add: Callable[[Node], None]) -> None:
        """`add` is given each node that is needed, in order. Most of them end up unused."""
        self._add = add
        #: The rows of each such tensor, all with a first axis of size 1.
        self._rows: dict[Tensor, list[Tensor]] = {}
        #: The items of each tensor list. One that was never set is None.
        self._lists: dict[Tensor, list[Tensor | None]] = {}

    def result(self, node: Node) -> Tensor | None:
        """The node's one output, if the node only takes, joins or replaces some rows."""
        operands = [tensor for tensor in node.inputs if tensor is not None]
        if operation := list_operation(node):
            return self._of_list(node.name, operation, operands)
        if not operands or operands[0].dtype != FLOAT or not operands[0].shape:
            return None
        if node.kind == "CONCATENATION" and node.options.get("axis", 0) == 0:
            rows = self._concatenated(operands)
        elif node.kind == "SLICE":
            rows = self._sliced(*operands)
        elif node.kind == "DYNAMIC_UPDATE_SLICE":
            rows = self._updated(*operands)
        else:
            return None
        return None if rows is None else self._joined(node.name, rows, operands[0].shape[1:])

    def _rows_of(self, tensor: Tensor) -> list[Tensor] | None:
        if tensor not in self._rows and tensor.data is not None:
            if tensor.shape[0] > limits.LOOP_STEPS.most:
                return None
            self._rows[tensor] = [constant(row[np.newaxis]) for row in tensor.data]
        return self._rows.get(tensor, [tensor] if tensor.shape[0] == 1 else None)

    def _concatenated(self, parts: Sequence[Tensor]) -> list[Tensor] | None:
        joined = []
        for part in parts:
            rows = self._rows_of(part)
            if rows is None:
                return None
            joined += rows
        return joined

    def _sliced(self, whole: Tensor, begin: Tensor, size: Tensor) -> list[Tensor] | None:
        rows = self._rows_of(whole)
        if rows is None or begin.data is None or size.data is None:
            return None
        first, *corner = begin.data.tolist()
        count, *sizes = size.data.tolist()
        lengths = zip(sizes, whole.shape[1:], strict=True)
        if any(corner) or any(taken not in (-1, length) for taken, length in lengths):
            return None
        return rows[first:] if count == -1 else rows[first : first + count]

    def _updated(self, whole: Tensor, update: Tensor, start: Tensor) -> list[Tensor] | None:
        rows = self._rows_of(whole)
        if rows is None or start.data is None or update.shape != (1, *whole.shape[1:]):
            return None
        first = int(np.clip(start.data[0], 0, len(rows) - 1))
        return [*rows[:first], update, *rows[first + 1 :]]

    def _joined(self, name: str, rows: list[Tensor], row_shape: tuple[int, ...]) -> Tensor:
        if len(rows) == 1:
            return rows[0]
        joined = Tensor("", (len(rows), *row_shape), FLOAT)
        limits.COMPUTED_VALUES.enforce(joined.size, f"layer '{name}'")
        self._add(Node("CONCATENATION", name, tuple(rows), (joined,), {"axis": 0}))
        self._rows[joined] = rows
        return joined

    def _of_list(self, name: str, operation: str, operands: Sequence[Tensor]) -> Tensor:
        if operation == "Reserve":
            return self._new_list([None] * _count(name, operands[1]))
        if operation == "FromTensor":
            whole = operands[0]
            limits.LOOP_STEPS.enforce(whole.shape[0])
            parts = tuple(Tensor("", whole.shape[1:], whole.dtype) for _ in range(whole.shape[0]))
            self._add(Node("UNPACK", name, (whole,), parts, {"axis": 0, "num": len(parts)}))
            return self._new_list(parts)
        items = self._lists[operands[0]]
        if operation == "SetItem":
            index = _count(name, operands[1])
            ahead = items[:index] + [None] * (index - len(items))
            return self._new_list([*ahead, operands[2], *items[index + 1 :]])
        wanted = [items[_count(name, operands[1])]] if operation == "GetItem" else items
        present = [item for item in wanted if item is not None]
        if not present or len(present) < len(wanted):
            raise InputError(f"{name} reads an item of a tensor list that it has not set")
        if operation == "GetItem":
            return present[0]
        rows = [Tensor("", (1, *item.shape), item.dtype) for item in present]
        for item, row in zip(present, rows, strict=True):
            self._add(reshaping(name, item, row))
        return self._joined(name, rows, present[0].shape)

    def _new_list(self, items: Sequence[Tensor | None]) -> Tensor:
        handle = Tensor("", (), np.dtype(object))
        self._lists[handle] = list(items)
        return handle


def _count(name: str, tensor: Tensor) -> int:
    """A list's length, or an index into it."""
    if tensor.data is None:
        raise InputError(
            f"{name} has a tensor list whose length or order depends on the input",
            hint="Give the layer a fixed number of steps, and use no masking.",
        )
    count = int(tensor.data.item())
    limits.LOOP_STEPS.enforce(count)
    return count
