"""Rewrites of layers that save time or memory, and change no output byte.

Each pass takes a `Net` and gives another. The compiler's driver runs them in order.
"""

from dataclasses import replace

import numpy as np

from tinykiln.arithmetic import Rescale
from tinykiln.model.graph import Tensor
from tinykiln.model.layers.model import (
    Absorbing,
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

#: Every int8 value, in the order of a lookup table.
_BYTES = np.arange(256).astype(np.int8)


def drop_unused_layers(net: Net) -> Net:
    """Removes the layers that affect neither an output nor any state."""
    needed = set(map(net.root, net.outputs))
    layers = []
    for layer in reversed(net.layers):
        tensors = [net.root(tensor) for tensor in (layer.output, *layer.inputs)]
        touches_state = any(tensor.initial is not None for tensor in tensors)
        if net.root(layer.output) in needed or touches_state:
            needed.update(tensors)
            layers.append(layer)
    return net.with_layers(reversed(layers))


def transpose_sequences(net: Net) -> Net:
    """Sees each image of one row as an image of one column, which has the same bytes.

    Layers stream by rows, so this lets a sequence stream along its time axis.
    """
    return net.with_layers(map(_as_column, net.layers))


def specialise_layers(net: Net) -> Net:
    """Gives global pooling, and arithmetic on one tensor, the kinds of layer that are quicker."""
    return net.with_layers(map(_specialised, net.layers))


def fuse_layers(net: Net) -> Net:
    """Folds each layer into its only reader, where one kernel can do the work of both."""
    # What each layer has become so far. Those that were folded into another are taken out.
    current = {layer: layer for layer in net.layers}
    for layer in net.layers:
        tensors = [tensor for tensor in layer.inputs if tensor.data is None]
        source = net.sole_source(tensors[0]) if len(tensors) == 1 else None
        if source is None:
            continue
        first = current[source]
        if isinstance(first, Pad) and isinstance(layer, Windowed):
            fused = _fuse_pad(first, layer)
        elif isinstance(layer, Absorbing):
            fused = layer.after(first)
        else:
            fused = _fuse_elementwise(first, layer)
        if fused:
            current[layer] = fused
            del current[source]
    return net.with_layers(current.values())


def unflatten_dense_inputs(net: Net) -> Net:
    """Lets a Dense layer after Flatten see its input's rows and channels.

    It can then take the rows as they come, and lose the channels that are pruned.
    """
    return net.with_layers(_unflattened(net, layer) for layer in net.layers)


def _transposed(shape: Shape) -> Shape:
    return Shape(shape.width, shape.height, shape.channels)


def _as_column(layer: Layer) -> Layer:
    if isinstance(layer, Pad) and layer.target.height == 1:
        return replace(
            layer,
            source=_transposed(layer.source),
            target=_transposed(layer.target),
            before=_transposed(layer.before),
        )
    if isinstance(layer, Reduce) and layer.source.height == 1:
        return replace(layer, source=_transposed(layer.source))
    if isinstance(layer, Windowed) and layer.source.height == layer.target.height == 1:
        if layer.y.size != 1 or layer.y.pad != 0:
            return layer
        layer = replace(
            layer,
            source=_transposed(layer.source),
            target=_transposed(layer.target),
            y=layer.x,
            x=Axis(),
        )
        if isinstance(layer, Filter):
            return replace(layer, weights=layer.weights.transpose(0, 2, 1, 3))
    return layer


def _specialised(layer: Layer) -> Layer:
    if isinstance(layer, Pool) and layer.is_global:
        return Reduce(
            name=layer.name,
            inputs=layer.inputs,
            output=layer.output,
            source=layer.source,
            kind=layer.kind,
            rescale=Rescale.by(1, low=layer.low, high=layer.high),
        )
    # A table is worth its bytes only for a tensor that is at least as large.
    if isinstance(layer, Add | Mul) and layer.output.size >= len(_BYTES):
        return _as_lookup(layer) or layer
    return layer


def _as_lookup(layer: Add | Mul) -> Lookup | None:
    """Arithmetic of a tensor with itself, or with one number, is a function of one byte."""
    variables = {tensor for tensor in layer.inputs if tensor.data is None}
    constants = [tensor for tensor in layer.inputs if tensor.data is not None]
    if len(variables) != 1 or any(tensor.size != 1 for tensor in constants):
        return None
    operands = [_BYTES if tensor.data is None else tensor.data.ravel() for tensor in layer.inputs]
    table = layer(*operands).astype(np.int8)
    return Lookup(name=layer.name, inputs=tuple(variables), output=layer.output, table=table)


def _seen_as(pad: Pad, shape: Shape) -> Pad:
    """The same padding with its dimensions of 1 where `shape` has them, if nothing else differs."""
    own_axes = [axis for axis, size in enumerate(pad.target) if size > 1]
    new_axes = [axis for axis, size in enumerate(shape) if size > 1]
    if [pad.target[axis] for axis in own_axes] != [shape[axis] for axis in new_axes]:
        return pad
    source = [1, 1, 1]
    before = [0, 0, 0]
    for own, new in zip(own_axes, new_axes, strict=True):
        source[new] = pad.source[own]
        before[new] = pad.before[own]
    return replace(pad, source=Shape(*source), before=Shape(*before), target=shape)


def _fuse_pad(pad: Pad, layer: Windowed) -> Layer | None:
    """A window can do its own padding, if it would see the same value there."""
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


def _unflattened(net: Net, layer: Layer) -> Layer:
    if not (isinstance(layer, Conv) and layer.is_global and layer.source[:2] == (1, 1)):
        return layer
    source = _shape_before_flatten(net, layer.inputs[0])
    if source is None:
        return layer
    return replace(
        layer,
        source=source,
        y=Axis(source.height),
        x=Axis(source.width),
        weights=layer.weights.reshape(-1, *source),
    )


def _shape_before_flatten(net: Net, tensor: Tensor) -> Shape | None:
    writer = net.writer(tensor)
    if writer is None:
        return None
    if isinstance(writer, Windowed | Pad):
        return writer.target
    shape = net.root(tensor).shape
    match [size for size in shape[:-1] if size > 1]:
        case [height]:
            return Shape(height, 1, shape[-1])
        case [height, width]:
            return Shape(height, width, shape[-1])
    return None
