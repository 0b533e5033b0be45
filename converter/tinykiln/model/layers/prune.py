"""Removes the channels that cannot affect the result.

Training leaves ReLU channels that hold one value whatever the input. The next convolution can take
that value into its bias, and then nothing on the way to it needs the channel.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tinykiln.arithmetic import Ints, round_up
from tinykiln.model.graph import Tensor
from tinykiln.model.layers.model import Conv, Depthwise, Filter, Layer, Pool, Reduce, Windowed
from tinykiln.model.layers.net import Net

#: The least and the greatest value of each channel.
_Range = tuple[Ints, Ints]


def _passes_channels(layer: Layer | None) -> bool:
    """Whether each output channel depends on the same input channel alone."""
    if isinstance(layer, Depthwise):
        return layer.source.channels == layer.target.channels
    return isinstance(layer, Pool | Reduce)


def _input_range(net: Net, layer: Windowed | Reduce, ranges: dict[Tensor, _Range]) -> _Range:
    """Bounds on what a layer reads, where a filter's padding counts as its zero point."""
    channels = layer.source.channels
    anything = (np.full(channels, -128), np.full(channels, 127))
    low, high = ranges.get(net.root(layer.inputs[0]), anything)
    if len(low) != channels:
        return anything
    if isinstance(layer, Filter) and layer.padded:
        return np.minimum(low, layer.zero_point), np.maximum(high, layer.zero_point)
    return low, high


def _ranges(net: Net) -> dict[Tensor, _Range]:
    """Bounds on each channel of the tensors that filters and pools make."""
    ranges: dict[Tensor, _Range] = {}
    for layer in net.layers:
        if not isinstance(layer, Windowed | Reduce) or layer.output.initial is not None:
            continue
        low, high = _input_range(net, layer, ranges)
        if isinstance(layer, Pool):
            high = np.maximum(high, layer.fill)
            if layer.padded:
                low = np.minimum(low, layer.fill)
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
            low = layer.bias + pixels * low
            high = layer.bias + pixels * high
        # Where a sum could wrap, only the clamp bounds the result.
        sound = rescale.is_monotonic(low, high)
        ranges[layer.output] = (
            np.where(sound, rescale(low), rescale.low),
            np.where(sound, rescale(high), rescale.high),
        )
    return ranges


def _needed_channels(
    net: Net, source: Conv, ranges: dict[Tensor, _Range]
) -> tuple[list[Tensor], NDArray[np.bool_]]:
    """The tensors that carry a convolution's channels, and which of the channels are needed.

    If any reader needs the layout as it is, there are no such tensors.
    """
    channels = source.target.channels
    needed = np.zeros(channels, bool)
    # The list grows as the loop follows the channels through the layers that pass them on.
    carriers = [source.output]
    for tensor in carriers:
        if tensor.initial is not None or tensor.shape[-1:] != (channels,):
            return [], needed
        for reader in net.readers(tensor):
            if not isinstance(reader, Windowed | Reduce) or reader.source.channels != channels:
                return [], needed
            if isinstance(reader, Conv):
                low, high = _input_range(net, reader, ranges)
                needed |= (low < high) & reader.weights.any(axis=(0, 1, 2))
            elif _passes_channels(reader):
                carriers.append(reader.output)
            else:
                return [], needed
    return carriers, needed


def _narrow_input(layer: Conv, kept: Ints, values: Ints) -> Conv:
    """Drops the other input channels, and adds what their constant `values` gave to the bias."""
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
            carriers, needed = _needed_channels(net, layer, ranges)
            count = round_up(max(int(needed.sum()), 1), multiple)
            if count < len(needed):
                needed_first = np.argsort(~needed, kind="stable")
                kept |= dict.fromkeys(carriers, np.sort(needed_first[:count]))
    layers = []
    for layer in net.layers:
        if isinstance(layer, Conv) and (source := net.root(layer.inputs[0])) in kept:
            low, _ = _input_range(net, layer, ranges)
            layer = _narrow_input(layer, kept[source], low)
        if isinstance(layer, Windowed | Reduce) and layer.output in kept:
            layer = _narrow_output(layer, kept[layer.output])
        layers.append(layer)
    channels = {tensor: tuple(indices.tolist()) for tensor, indices in kept.items()}
    return replace(net, layers=tuple(layers), kept=channels)
