"""The host reference, against which every engine and device is checked."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from tinykiln.errors import InputError
from tinykiln.model.graph import Array, Graph, Tensor
from tinykiln.model.operators import check


@cache
def _blas() -> ThreadpoolController:
    """Finding the loaded libraries is slow, so it is done once."""
    return ThreadpoolController().select(user_api="blas")


def one_thread() -> AbstractContextManager[object]:
    """Within it, NumPy multiplies matrices on one thread."""
    limited: AbstractContextManager[object] = _blas().limit(limits=1)
    return limited


class Reference:
    """Runs the graph as it was read, before any pass. Raises `InputError` if it cannot."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._program = check(graph)
        self._state: dict[Tensor, Array] = {}
        self.reset()

    def reset(self) -> None:
        """Gives recurrent state its initial values."""
        self._state = {
            tensor: tensor.initial
            for op in self._program.operators
            for tensor in (*op.sources, *op.node.outputs)
            if tensor.initial is not None
        }

    def run(self, inputs: Sequence[Array]) -> Mapping[Tensor, Array]:
        """One invoke, on arrays in the order of `graph.inputs`.

        The result holds the inputs, every computed tensor, and the state as the invoke left it.
        """
        values = {**self._program.folded, **self._accept(inputs)}
        values.update((tensor, state.copy()) for tensor, state in self._state.items())
        # These products are small, and BLAS's threads make them slower if another core is busy.
        with one_thread():
            for op in self._program.operators:
                sources = [values[each] if each.data is None else each.data for each in op.sources]
                values.update(zip(op.node.outputs, op.run(sources), strict=True))
        self._state = {tensor: values[tensor].copy() for tensor in self._state}
        return values

    def _accept(self, inputs: Sequence[Array]) -> Mapping[Tensor, Array]:
        ports = self.graph.inputs
        if len(inputs) != len(ports):
            raise InputError(f"the model takes {len(ports)} inputs, and was given {len(inputs)}")
        values = {}
        for (name, tensor), array in zip(ports.items(), map(np.asarray, inputs), strict=True):
            if (array.dtype, array.size) != (tensor.dtype, tensor.size):
                raise InputError(
                    f"input '{name}' is {tensor.dtype} {tensor.shape}, "
                    f"and was given {array.dtype} {array.shape}"
                )
            values[tensor] = array.reshape(tensor.shape)
        return values
