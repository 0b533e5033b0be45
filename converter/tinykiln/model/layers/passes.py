"""Rewrites that save time or memory, and change no output byte."""

from dataclasses import replace

import numpy as np

from tinykiln.arithmetic import Rescale
from tinykiln.model.layers.borrow import borrow_excerpts
from tinykiln.model.layers.model import (
    Add,
    Axis,
    Chain,
    Conv,
    Filter,
    Layer,
    Lookup,
    Mul,
    Pad,
    Pool,
    Reduce,
    Shape,
    Windowed,
)
from tinykiln.model.layers.net import Net
from tinykiln.model.layers.prune import prune_channels

#: Every int8 value, in the order of a lookup table.
_BYTES = np.arange(256).astype(np.int8)


def _transposed(shape: Shape) -> Shape:
    return Shape(shape.width, shape.height, shape.channels)


def _stand_upright(layer: Layer) -> Layer:
    """Turns a sequence that lies along one row into a column, so that it can be streamed."""
    if isinstance(layer, Pad) and layer.target.height == 1:
        source, target = _transposed(layer.source), _transposed(layer.target)
        return replace(layer, source=source, target=target, before=_transposed(layer.before))
    if isinstance(layer, Reduce) and layer.source.height == 1:
        return replace(layer, source=_transposed(layer.source))
    if isinstance(layer, Windowed) and layer.source.height == layer.target.height == 1:
        if (layer.y.size, layer.y.pad) != (1, 0):
            return layer
        source, target = _transposed(layer.source), _transposed(layer.target)
        layer = replace(layer, source=source, target=target, y=layer.x, x=Axis())
        if isinstance(layer, Filter):
            return replace(layer, weights=layer.weights.transpose(0, 2, 1, 3))
    return layer


def _specialise(layer: Layer) -> Layer:
    """Gives global pooling, and arithmetic with one number, their own quicker kinds."""
    if isinstance(layer, Pool) and layer.is_global:
        return Reduce(
            name=layer.name,
            inputs=layer.inputs,
            output=layer.output,
            source=layer.source,
            kind=layer.kind,
            rescale=Rescale.by(1, low=layer.low, high=layer.high),
        )
    if isinstance(layer, Add | Mul) and layer.output.size >= len(_BYTES):
        tensors = tuple(tensor for tensor in layer.inputs if tensor.data is None)
        if len(set(tensors)) == 1 and all(t.data is None or t.size == 1 for t in layer.inputs):
            table = layer(*(_BYTES if t.data is None else t.data.ravel() for t in layer.inputs))
            return Lookup(
                name=layer.name,
                inputs=tensors[:1],
                output=layer.output,
                table=table.astype(np.int8),
            )
    return layer


def _seen_as(pad: Pad, shape: Shape) -> Pad:
    """The same padding with its dimensions of 1 where `shape` has them, if nothing else differs."""
    axes = [axis for axis in zip(pad.source, pad.before, pad.target, strict=True) if axis[-1] > 1]
    if [axis[-1] for axis in axes] != [size for size in shape if size > 1]:
        return pad
    sources, befores, _ = zip(*(axes.pop(0) if n > 1 else (1, 0, 1) for n in shape), strict=True)
    return replace(pad, source=Shape(*sources), before=Shape(*befores), target=shape)


def _fuse_pad(pad: Pad, layer: Windowed) -> Layer | None:
    pad = _seen_as(pad, layer.source)
    if pad.target != layer.source or pad.source.channels != pad.target.channels:
        return None
    if isinstance(layer, Pool) and layer.kind == "max" and not layer.padded:
        layer = replace(layer, fill=pad.fill)
    elif not (isinstance(layer, Filter) and layer.zero_point == pad.fill):
        return None
    y = replace(layer.y, pad=layer.y.pad + pad.before.height)
    x = replace(layer.x, pad=layer.x.pad + pad.before.width)
    return replace(layer, inputs=pad.inputs, source=pad.source, y=y, x=x)


def _fuse_elementwise(first: Layer, second: Layer) -> Layer | None:
    name = first.name if first.name == second.name else f"{first.name} + {second.name}"
    if isinstance(first, Lookup) and isinstance(second, Lookup):
        table = second.table[first.table.view(np.uint8)]
        return replace(second, name=name, inputs=first.inputs, table=table)
    if (
        isinstance(first, Add | Mul | Chain)
        and isinstance(second, Add | Mul | Lookup)
        and first.output in second.inputs
        and first.output.shape == second.output.shape
    ):
        links = (*(first.links if isinstance(first, Chain) else (first,)), second)
        return Chain(name=name, inputs=first.inputs, output=second.output, links=links)
    return None


def _fuse(net: Net) -> Net:
    """Folds each layer into its only reader, where one kernel can do the work of both."""
    current = {layer: layer for layer in net.layers}
    for layer in net.layers:
        tensors = [tensor for tensor in layer.inputs if tensor.data is None]
        if len(tensors) == 1 and (source := net.sole_source(tensors[0])):
            first = current[source]
            if isinstance(first, Pad) and isinstance(layer, Windowed):
                fused = _fuse_pad(first, layer)
            else:
                fused = _fuse_elementwise(first, layer)
            if fused:
                current[layer] = fused
                del current[source]
    return net.with_layers(current.values())


def _unflatten(net: Net, layer: Layer) -> Layer:
    """Lets a Dense layer after Flatten see the rows and channels that it is given."""
    if not (isinstance(layer, Conv) and layer.is_global and layer.source[:2] == (1, 1)):
        return layer
    writer, root = net.writer(layer.inputs[0]), net.root(layer.inputs[0])
    if isinstance(writer, Windowed | Pad):
        source = writer.target
    elif writer and len(sizes := [size for size in root.shape[:-1] if size > 1]) in (1, 2):
        source = Shape(sizes[0], sizes[1] if sizes[1:] else 1, root.shape[-1])
    else:
        return layer
    y, x, weights = Axis(source.height), Axis(source.width), layer.weights.reshape(-1, *source)
    return replace(layer, source=source, y=y, x=x, weights=weights)


def _drop_unused(net: Net) -> Net:
    needed, layers = {net.root(tensor) for tensor in net.outputs}, []
    for layer in reversed(net.layers):
        tensors = [net.root(tensor) for tensor in (layer.output, *layer.inputs)]
        if tensors[0] in needed or any(tensor.initial is not None for tensor in tensors):
            needed.update(tensors)
            layers.append(layer)
    return net.with_layers(reversed(layers))


def simplify(net: Net, channel_multiple: int = 1) -> Net:
    net = _drop_unused(net)
    net = _fuse(net.with_layers(_specialise(_stand_upright(layer)) for layer in net.layers))
    net = net.with_layers(_unflatten(net, layer) for layer in net.layers)
    return borrow_excerpts(prune_channels(net, channel_multiple))
