"""Convolution, depthwise convolution and Dense: tuned where the core allows, or else portable."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.backends.armv7em import conv as arm_conv
from tinykiln.engines.aot.backends.armv7em import depthwise as arm_depthwise
from tinykiln.engines.aot.backends.portable import filters as portable
from tinykiln.engines.aot.kernels.kernel import Kernel, Variant, bands
from tinykiln.engines.aot.kernels.sweep import Sweep
from tinykiln.model.layers import Conv, Depthwise, Filter, Rows

_Filter = TypeVar("_Filter", bound=Filter)


def _kernel(kind: str, layer: Filter, sweep: Sweep, variants: Iterable[Variant]) -> Kernel:
    source, target = ("x".join(map(str, shape)) for shape in (layer.source, layer.target))
    macs = layer.weights.size * layer.target.height * layer.target.width
    summary = f"{layer.y.size}x{layer.x.size} {kind}, {source} -> {target}, {macs:,} MACs"
    inputs, output = layer.inputs, layer.output
    return Kernel(layer.name, summary, inputs, sweep.reads, output, sweep.height, tuple(variants))


def _closed_up(layer: _Filter) -> _Filter:
    """The layer as its code sees it, as if the rows that have no pointers were not there."""
    y = layer.y.closed_up
    height = layer.source.height - (layer.y.span - y.span)
    return replace(layer, y=y, source=layer.source._replace(height=height))


def _dense_rows(core: Cpu, layer: Conv) -> Kernel:
    """A Dense layer that uses up its input's rows as they come, so that they need not be kept."""
    height = layer.source.height
    sweep = Sweep("flat", height, 1, (Rows(height),))
    variants: Iterable[Variant]
    if core.backend == "armv7em":
        even = {next(n for n in range(b, height + 1) if height % n == 0) for b in bands(height, ())}
        variants = (v for b in sorted(even) for v in arm_conv.row_variants(core, layer, sweep, b))
    else:
        variants = portable.dense_rows(core, layer, sweep)
    return replace(_kernel("dense", layer, sweep, variants), sums=4 * layer.target.channels)


def conv(core: Cpu, layer: Conv, shares_weights: bool) -> Kernel:
    if layer.is_global and layer.y.size > 1 and 8 * layer.target.channels <= layer.weights[0].size:
        return _dense_rows(core, layer)
    sweep, kind = Sweep.of(layer), "dense" if layer.is_global else "conv"
    if (
        core.backend == "armv7em"
        and sweep.kind == "down"
        and layer.source.channels < 4
        and layer.y.dilation == 1
    ):
        # Rows of a few bytes are read a word at a time only if they are known to adjoin.
        sweep = replace(sweep, kind="along", reads=(replace(sweep.reads[0], from_start=True),))
    make = arm_conv.variants if core.backend == "armv7em" else portable.conv
    return _kernel(kind, layer, sweep, make(core, _closed_up(layer), sweep, shares_weights))


def depthwise(core: Cpu, layer: Depthwise) -> Kernel:
    sweep, seen = Sweep.of(layer), _closed_up(layer)
    variants = tuple(arm_depthwise.variants(core, seen, sweep)) if core.backend == "armv7em" else ()
    return _kernel("depthwise", layer, sweep, variants or portable.depthwise(core, seen, sweep))
