"""Lets layers read an excerpt where it lies, so that it need not be copied."""

import bisect
from collections import Counter, defaultdict
from dataclasses import replace

from tinykiln.model.graph import Tensor
from tinykiln.model.layers.model import Excerpt, Routine
from tinykiln.model.layers.net import Net


def _changes(net: Net) -> dict[Tensor, list[int]]:
    """For each tensor, the positions of the layers that may write to it."""
    changes = defaultdict(list)
    for position, layer in enumerate(net.layers):
        writes_inputs = isinstance(layer, Routine) and not isinstance(layer, Excerpt)
        held = [tensor for tensor in layer.inputs if writes_inputs and tensor.initial is not None]
        for tensor in (layer.output, *held):
            changes[tensor].append(position)
    return changes


def borrow_excerpts(net: Net) -> Net:
    """This pass comes last, since the others take a view to be all of its tensor."""
    changes, taken = _changes(net), Counter[Tensor]()
    last_read: dict[Tensor, int] = {}
    for position, layer in reversed(list(enumerate(net.layers))):
        for source in map(net.root, layer.inputs):
            until = position
            if isinstance(layer, Excerpt) and layer.output.initial is None:
                until = last_read.get(layer.output, position)
                taken[source] += layer.output.nbytes
            last_read[source] = max(last_read.get(source, 0), until)

    def can_borrow(position: int, layer: Excerpt, holder: Tensor) -> bool:
        if layer.output.initial is not None or None in net.readers(layer.output):
            return False
        until, writer = last_read.get(layer.output, position), net.writer(holder)
        if holder.initial is not None:
            writes = changes[holder]
            return bisect.bisect(writes, position) == bisect.bisect(writes, until)
        if layer.height > 1 and not (isinstance(writer, Routine) and writer.height == 1):
            return False  # The copy lets rows stream through, and a view would not.
        # A small part is not worth keeping all of a tensor for.
        return until == position + 1 or 2 * taken[net.root(layer.inputs[0])] >= holder.nbytes

    borrowed: dict[Tensor, tuple[Tensor, int]] = {}
    layers = []
    for position, layer in enumerate(net.layers):
        if isinstance(layer, Excerpt):
            source = net.root(layer.inputs[0])
            holder, start = borrowed.get(source, (source, 0))
            if can_borrow(position, layer, holder):
                borrowed[layer.output] = holder, start + layer.start
                continue
        layers.append(layer)
    borrowed |= {view: borrowed[root] for view, root in net.views.items() if root in borrowed}
    views = {**net.views, **{tensor: holder for tensor, (holder, _) in borrowed.items()}}
    starts = {tensor: start for tensor, (_, start) in borrowed.items()}
    return replace(net, layers=tuple(layers), views=views, starts=starts)
