"""A graph to the kernels that compute it on one core."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tinykiln.cpus import Cpu
from tinykiln.engines.aot.kernels import elementwise, filters, pooling
from tinykiln.engines.aot.kernels.kernel import Kernel, Variant, plain_variants
from tinykiln.model import operators
from tinykiln.model.graph import Graph, Tensor
from tinykiln.model.layers import (
    WHOLE,
    Add,
    Axis,
    Chain,
    Code,
    Conv,
    Depthwise,
    Layer,
    Lookup,
    Mul,
    Net,
    Pad,
    Pool,
    Reduce,
    Routine,
    Rows,
    simplify,
)

#: No saving of RAM is worth more than this share of a layer's time, and of the whole model's.
_SLOWEST_SHARE, _SLOWEST_SHARE_OF_ALL = 0.25, 0.01


@dataclass(frozen=True)
class Program:
    net: Net
    kernels: tuple[Kernel, ...]


def _routine(core: Cpu, layer: Routine) -> Kernel:
    code, reads, height = layer.code, layer.reads, layer.height
    variants = plain_variants(core, code, height, reads, layer.cycles, layer.scratch)
    summary = code.template.replace("_", " ")
    return Kernel(layer.name, summary, layer.inputs, reads, layer.output, height, variants)


def _pad(layer: Pad) -> Routine:
    return Routine(
        name=layer.name,
        inputs=layer.inputs,
        output=layer.output,
        code=Code("pad", {"layer": layer}),
        height=layer.target.height,
        reads=(Rows(layer.source.height, Axis(pad=layer.before.height)),),
        cycles=layer.output.size + 60 * layer.target.height,
    )


def _copy(source: Tensor, copy: Tensor) -> Routine:
    """Brings a constant or another tensor into a buffer of its own."""
    in_flash = {} if source.data is None else {"values": np.ravel(source.data).view(np.int8)}
    return Routine(
        name=source.name,
        inputs=() if in_flash else (source,),
        output=copy,
        code=Code("duplicate", {"in_flash": bool(in_flash)}, {"size": copy.nbytes, **in_flash}),
        height=1,
        reads=() if in_flash else (WHOLE,),
        cycles=copy.nbytes,
    )


def _in_arena(layer: Layer) -> Iterator[Layer]:
    """The layer, after copies of any constants that it cannot read from flash."""
    if not isinstance(layer, Add | Mul):
        copies = {t: replace(t, data=None, index=None) for t in layer.inputs if t.data is not None}
        yield from (_copy(source, copy) for source, copy in copies.items())
        layer = replace(layer, inputs=tuple(copies.get(t, t) for t in layer.inputs))
    yield layer


def _net(graph: Graph) -> Net:
    layers = [part for layer in operators.lower(graph) for part in _in_arena(layer)]
    net = Net.of(layers, graph.inputs.values(), graph.outputs.values())
    # An output must outlast the writing of inputs and state, so it cannot be one of them.
    copies = {
        tensor: replace(tensor, initial=None, index=None)
        for tensor in net.outputs
        if net.root(tensor) in net.inputs or net.root(tensor).initial is not None
    }
    layers = [*net.layers, *(_copy(source, copy) for source, copy in copies.items())]
    return replace(net.with_layers(layers), outputs=tuple(copies.get(t, t) for t in net.outputs))


def _kernel(core: Cpu, layer: Layer, weight_users: Counter[bytes]) -> Kernel:
    match layer:
        case Conv():
            return filters.conv(core, layer, weight_users[layer.weights.tobytes()] > 1)
        case Depthwise():
            return filters.depthwise(core, layer)
        case Pool():
            return pooling.pool(core, layer)
        case Reduce():
            return pooling.reduce(core, layer)
        case Lookup():
            return elementwise.lookup(core, layer)
        case Add() | Mul() | Chain():
            return elementwise.chain(core, layer)
        case Pad():
            return _routine(core, _pad(layer))
    assert isinstance(layer, Routine)
    return _routine(core, layer)


def _worthwhile(kernel: Kernel, total: int) -> Kernel:
    """Drops variants that are too slow, or that another beats in both time and scratch."""
    quickest = min(variant.cycles for variant in kernel.variants)
    limit = quickest * (1 + _SLOWEST_SHARE) + total * _SLOWEST_SHARE_OF_ALL
    kept: list[Variant] = []
    for variant in sorted(kernel.variants, key=lambda v: (v.cycles, v.scratch, v.band)):
        beaten = any(k.band == variant.band and k.scratch <= variant.scratch for k in kept)
        if variant.cycles <= limit and not beaten:
            kept.append(variant)
    return replace(kernel, variants=tuple(kept))


def lower(graph: Graph, core: Cpu) -> Program:
    net = simplify(_net(graph), channel_multiple=4 if core.backend == "armv7em" else 1)
    users = Counter(layer.weights.tobytes() for layer in net.layers if isinstance(layer, Conv))
    kernels = [_kernel(core, layer, users) for layer in net.layers]
    total = sum(min(variant.cycles for variant in kernel.variants) for kernel in kernels)
    return Program(net, tuple(_worthwhile(kernel, total) for kernel in kernels))
