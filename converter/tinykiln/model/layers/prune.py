"""Removes the channels that cannot affect the result.

Training leaves ReLU channels that hold one value whatever the input. The next convolution can take
that value into its bias, and then nothing on the way to it needs the channel.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tinykiln.arithmetic import Ints
from tinykiln.model.graph import Tensor
from tinykiln.model.layers.model import Conv, Depthwise, Filter, Layer, Pool, Reduce, Windowed
from tinykiln.model.layers.net import Net

_Range = tuple[Ints, Ints]


def _passes_channels(layer: Layer | None) -> bool:
    """Whether each output channel depends on the same input channel alone."""
    if isinstance(layer, Depthwise):
        return layer.source.channels == layer.target.channels
    return isinstance(layer, Pool | Reduce)


def _input_range(net: Net, layer: Windowed | Reduce, ranges: dict[Tensor, _Range]) -> _Range:
    channels = layer.source.channels
    known = ranges.get(net.root(layer.inputs[0]))
    if known is None or len(known[0]) != channels:
        return np.full(channels, -128), np.full(channels, 127)
    if isinstance(layer, Filter) and layer.padded:
        return np.minimum(known[0], layer.zero_point), np.maximum(known[1], layer.zero_point)
    return known


def _ranges(net: Net) -> dict[Tensor, _Range]:
    """Bounds on each channel of the tensors that filters and pools make."""
    ranges: dict[Tensor, _Range] = {}
    for layer in net.layers:
        if not isinstance(layer, Windowed | Reduce) or layer.output.initial is not None:
            continue
        low, high = _input_range(net, layer, ranges)
        if isinstance(layer, Pool):
            high = np.maximum(high, layer.fill)
            low = np.minimum(low, layer.fill) if layer.padded else low
            ranges[layer.output] = low.clip(layer.low, layer.high), high.clip(layer.low, layer.high)
            continue
        assert isinstance(layer, Filter | Reduce)
        rescale = layer.rescale
        if isinstance(layer, Depthwise):
            copies = layer.target.channels // layer.source.channels
            low, high = layer.sum_range(low.repeat(copies)[:, None], high.repeat(copies)[:, None])
        elif isinstance(layer, Filter):
            low, high = layer.sum_range(low, high)
        elif layer.kind == "sum":
            pixels = layer.source.height * layer.source.width
            low, high = layer.bias + pixels * low, layer.bias + pixels * high
        sound = rescale.is_monotonic(low, high)
        ranges[layer.output] = (
            np.where(sound, rescale(low), rescale.low),
            np.where(sound, rescale(high), rescale.high),
        )
    return ranges


def _wanted(
    net: Net, source: Conv, ranges: dict[Tensor, _Range]
) -> tuple[list[Tensor], NDArray[np.bool_]]:
    """The tensors that carry a convolution's channels, and which of the channels are needed."""
    channels = source.target.channels
    carriers, wanted = [source.output], np.zeros(channels, bool)
    for tensor in carriers:
        if tensor.initial is not None or tensor.shape[-1:] != (channels,):
            return [], wanted
        for reader in net.readers(tensor):
            if not isinstance(reader, Windowed | Reduce) or reader.source.channels != channels:
                return [], wanted
            if isinstance(reader, Conv):
                low, high = _input_range(net, reader, ranges)
                wanted |= (low < high) & reader.weights.any(axis=(0, 1, 2))
            elif _passes_channels(reader):
                carriers.append(reader.output)
            else:
                return [], wanted
    return carriers, wanted


def _narrow_input(layer: Conv, kept: Ints, values: Ints) -> Conv:
    constant = values - layer.zero_point
    constant[kept] = 0
    return replace(
        layer,
        source=layer.source._replace(channels=len(kept)),
        weights=layer.weights[..., kept],
        bias=layer.bias + layer.weights.sum(axis=(1, 2), dtype=np.int64) @ constant,
    )


def _narrow_output(layer: Windowed | Reduce, kept: Ints) -> Layer:
    if _passes_channels(layer):
        layer = replace(layer, source=layer.source._replace(channels=len(kept)))
    if isinstance(layer, Windowed):
        layer = replace(layer, target=layer.target._replace(channels=len(kept)))
    if isinstance(layer, Filter):
        rescale = layer.rescale.select(kept)
        layer = replace(layer, weights=layer.weights[kept], bias=layer.bias[kept], rescale=rescale)
    return layer


def prune_channels(net: Net, multiple: int) -> Net:
    """Keeps a multiple of `multiple` channels, since word-wide kernels gain nothing from fewer."""
    ranges = _ranges(net)
    kept: dict[Tensor, Ints] = {}
    for layer in net.layers:
        if isinstance(layer, Conv):
            carriers, wanted = _wanted(net, layer, ranges)
            count = -(-max(int(wanted.sum()), 1) // multiple) * multiple
            if count < len(wanted):
                kept |= dict.fromkeys(carriers, np.sort(np.argsort(~wanted, kind="stable")[:count]))
    layers = []
    for layer in net.layers:
        if isinstance(layer, Conv) and (source := net.root(layer.inputs[0])) in kept:
            layer = _narrow_input(layer, kept[source], _input_range(net, layer, ranges)[0])
        if isinstance(layer, Windowed | Reduce) and layer.output in kept:
            layer = _narrow_output(layer, kept[layer.output])
        layers.append(layer)
    channels = {tensor: tuple(indices.tolist()) for tensor, indices in kept.items()}
    return replace(net, layers=tuple(layers), kept=channels)
