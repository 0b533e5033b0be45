"""From a graph to layers, and from layers to the kernels that a back end offers for them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar

import numpy as np

from tinykiln.cpus import MemoryPrices, with_prices
from tinykiln.engines.aot.backends import Backend
from tinykiln.engines.aot.backends.portable import Elementwise
from tinykiln.engines.aot.kernels import Kernel, KernelVariant
from tinykiln.engines.aot.kernels.external import read_externally
from tinykiln.engines.aot.kernels.staging import Stager, field_stager, nibble_stager
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.model import operators
from tinykiln.model.graph import Array, Graph, Tensor
from tinykiln.model.layers import (
    WHOLE,
    Add,
    Axis,
    Chain,
    Code,
    Conv,
    Depthwise,
    Filter,
    Layer,
    Lookup,
    Mul,
    Net,
    Pad,
    Places,
    Pool,
    Reduce,
    Routine,
    Rows,
    Scan,
    Work,
    copy_work,
    height_of,
)

_Filter = TypeVar("_Filter", bound=Filter)
_PackedVariants = Callable[[Stager], Iterable[KernelVariant]]
#: Gives variants as they are when their weights lie in some memory.
_Placement = Callable[[Iterable[KernelVariant]], Iterable[KernelVariant]]

#: A Dense layer takes its input by rows if that is this many times as large as its output. Its
#: int32 sums are then at most half of the input that need not be kept.
_DENSE_BY_ROWS_RATIO = 8
#: Estimates of code are not so exact that a variant is worth keeping to save this much.
_NEGLIGIBLE_FLASH = 96
#: A second copy of this many weights is smaller than the code that would let layers share them.
_MOST_REPEATED_WEIGHTS = 300


def net_of(graph: Graph) -> Net:
    """The layers that a graph's operators lower to, with the copies that kernels need."""
    layers = [part for layer in operators.lower(graph) for part in _with_inputs_in_arena(layer)]
    net = Net.of(layers, graph.inputs.values(), graph.outputs.values())
    # An output must outlast the writing of inputs and state, so it cannot be one of them.
    copies = {
        tensor: replace(tensor, initial=None, index=None)
        for tensor in net.outputs
        if net.root(tensor) in net.inputs or net.root(tensor).initial is not None
    }
    layers = [*net.layers, *(_copy(source, copy) for source, copy in copies.items())]
    outputs = tuple(copies.get(tensor, tensor) for tensor in net.outputs)
    return replace(net.with_layers(layers), outputs=outputs)


def kernels_of(
    net: Net, backend: Backend, external: MemoryPrices | None = None
) -> tuple[Kernel, ...]:
    """A kernel for each layer, with every variant that could be the best choice.

    `external` gives the prices of any external flash that weights may go to.
    """
    sharers = _weight_sharers(net)
    warm = _with_warm_cache(net, backend)
    kernels = []
    for layer in net.layers:
        kernel = _kernel(warm.get(layer, backend), layer, layer in sharers)
        if external:
            offer = partial(_external_variants, backend, layer, layer in sharers, external)
            kernel = replace(kernel, external_variants=cache(offer))
        kernels.append(kernel)
    return tuple(kernels)


def _external_variants(
    backend: Backend, layer: Layer, shares_weights: bool, prices: MemoryPrices
) -> tuple[KernelVariant, ...]:
    repriced = replace(backend, cpu=with_prices(backend.cpu, prices))
    moved = partial(read_externally, layer=layer, prices=prices)
    kernel = _kernel(repriced, layer, shares_weights, moved)
    return kernel.variants + kernel.int4_variants + kernel.last_resorts()


def _with_warm_cache(net: Net, backend: Backend) -> dict[Layer, Backend]:
    """If the cache holds all the weights, layers that have the same ones share the first miss."""
    users = _users_of_weights(net)
    prices = backend.cpu.prices
    if sum(map(len, users)) > prices.cache_bytes:
        return {}
    backends: dict[Layer, Backend] = {}
    for layers in users.values():
        shared = replace(prices, flash_miss=prices.flash_miss / len(layers))
        backends |= dict.fromkeys(layers, replace(backend, cpu=with_prices(backend.cpu, shared)))
    return backends


def _users_of_weights(net: Net) -> dict[bytes, list[Conv]]:
    users: dict[bytes, list[Conv]] = defaultdict(list)
    for layer in net.layers:
        if isinstance(layer, Conv):
            users[layer.weights.tobytes()].append(layer)
    return users


def _weight_sharers(net: Net) -> set[Layer]:
    """The convolutions whose weights would be stored again and again if packed with their scales.

    The steps of an unrolled recurrent layer are like that, if each has scales of its own.
    """
    sharers: set[Layer] = set()
    for weights, layers in _users_of_weights(net).items():
        copies = len(set(map(_scaling, layers))) if len(layers) > 1 else 1
        if copies > 2 or (copies == 2 and len(weights) > _MOST_REPEATED_WEIGHTS):
            sharers.update(layers)
    return sharers


def _scaling(layer: Conv) -> tuple[object, ...]:
    rescale = layer.rescale
    arrays = (layer.folded_bias, rescale.multiplier, rescale.shift)
    return (*(array.tobytes() for array in arrays), rescale.zero_point, rescale.low, rescale.high)


def _with_inputs_in_arena(layer: Layer) -> Iterator[Layer]:
    """The layer, after copies of any constant inputs that it cannot read from flash."""
    if isinstance(layer, Add | Mul):
        yield layer
        return
    constants = [tensor for tensor in layer.inputs if tensor.data is not None]
    copies = {tensor: replace(tensor, data=None, index=None) for tensor in constants}
    for source, copy in copies.items():
        yield _copy(source, copy)
    yield replace(layer, inputs=tuple(copies.get(tensor, tensor) for tensor in layer.inputs))


def _copy(source: Tensor, copy: Tensor) -> Routine:
    """Brings a constant or another tensor into a buffer of its own."""
    inputs = (source,) if source.data is None else ()
    values = {} if source.data is None else {"values": np.ravel(source.data).view(np.int8)}
    args: dict[str, int | Array] = {"size": copy.nbytes, **values}
    work = copy_work(1, copy.nbytes, Places(), Places(), inline=False)
    if values:
        work += Work(flash_reads=(Scan(copy.nbytes),))
    return Routine(
        name=source.name,
        inputs=inputs,
        output=copy,
        code=Code("duplicate", {"in_flash": bool(values)}, args, takes=(), stack_slots=0),
        height=1,
        reads=(WHOLE,) * len(inputs),
        work=work,
    )


def _pad(layer: Pad) -> Routine:
    """Padding that no window has taken over is a routine like any other."""
    source = layer.source
    target = layer.target
    before = layer.before
    start = before.width * target.channels + before.channels
    params = {
        "fill": layer.fill,
        "source": source,
        "target": target,
        "source_row_bytes": source.width * source.channels,
        "row_bytes": target.width * target.channels,
        "start": start,
    }
    if source.channels == target.channels:
        runs = source.height
        step = target.width * target.channels
    else:
        runs = source.height * source.width
        step = target.channels
    size = layer.inputs[0].size // runs
    work = copy_work(runs, size, Places(step=size), Places(start, step), inline=False)
    work += Work({"pad: byte": layer.output.size, "pad: row": target.height, "pad: run": runs})
    return Routine(
        name=layer.name,
        inputs=layer.inputs,
        output=layer.output,
        code=Code("pad", params, stack_slots=3),
        height=target.height,
        reads=(Rows(source.height, Axis(pad=before.height)),),
        work=work,
    )


def _kernel(
    backend: Backend, layer: Layer, shares_weights: bool, placed: _Placement = iter
) -> Kernel:
    inputs = layer.inputs
    accumulators = 0
    packed_variants: _PackedVariants | None = None
    match layer:
        case Conv() if _takes_rows_as_they_come(layer):
            summary = _filter_summary("dense", layer)
            height = layer.source.height
            reads: tuple[Rows, ...] = (Rows(height),)
            accumulators = 4 * layer.target.channels
            traversal = Traversal("flat", height, 1, reads)
            variants = backend.dense_by_rows(layer, traversal)
            packed_variants = partial(backend.packed_dense_by_rows, layer, traversal)
        case Conv():
            summary = _filter_summary("dense" if layer.is_global else "conv", layer)
            traversal = backend.conv_traversal(layer)
            height = traversal.height
            reads = traversal.reads
            variants = backend.conv(_closed_up(layer), traversal, shares_weights)
            packed_variants = partial(
                backend.packed_conv, _closed_up(layer), traversal, shares_weights
            )
        case Depthwise():
            summary = _filter_summary("depthwise", layer)
            traversal = Traversal.of(layer)
            height = traversal.height
            reads = traversal.reads
            variants = backend.depthwise(_closed_up(layer), traversal)
            packed_variants = partial(backend.packed_depthwise, _closed_up(layer), traversal)
        case Pool():
            summary = f"{layer.y.size}x{layer.x.size} {layer.kind} pooling"
            height = layer.target.height
            reads = (Rows(layer.source.height, layer.y),)
            variants = backend.pool(layer, reads)
        case Reduce():
            summary = f"{layer.kind} of {layer.source.height}x{layer.source.width} pixels"
            height = layer.source.height
            reads = (Rows(height),)
            accumulators = layer.source.channels * (1 if layer.kind == "max" else 4)
            variants = backend.reduce(layer, reads)
        case Lookup():
            summary = "table"
            height = height_of(layer.output.shape)
            reads = (Rows(height),)
            variants = backend.lookup(layer, reads)
        case Add() | Mul() | Chain():
            chain = Elementwise(layer)
            summary = chain.summary
            inputs = chain.inputs
            height = chain.height
            reads = chain.reads
            variants = backend.elementwise(chain)
        case _:
            routine = _pad(layer) if isinstance(layer, Pad) else layer
            assert isinstance(routine, Routine)
            summary = routine.code.template.replace("_", " ")
            height = routine.height
            reads = routine.reads
            variants = backend.routine(routine)
    kept = _unbeaten(placed(variants))
    kernel = Kernel(layer.name, summary, inputs, reads, layer.output, height, kept, accumulators)
    if isinstance(layer, Filter) and packed_variants:
        return _with_weights(kernel, backend, layer, lambda stager: placed(packed_variants(stager)))
    return kernel


def _with_weights(
    kernel: Kernel, backend: Backend, layer: Filter, packed_variants: _PackedVariants
) -> Kernel:
    """Adds to a filter's kernel the variants for each way in which its weights can be packed."""
    tuning = backend.unpack_tuning
    memory = backend.cpu.prices
    is_int4 = layer.weight_bits == 4

    def variants_for(stager: Stager | None) -> tuple[KernelVariant, ...]:
        offered = packed_variants(stager) if stager else ()
        # The padding of a kernel's blocks can use up all that the format saves.
        saving = [each for each in offered if each.storage and each.storage.saved_bytes > 0]
        return _unbeaten(saving) if saving else ()

    @cache
    def last_resorts() -> tuple[KernelVariant, ...]:
        nibbles = None if is_int4 else nibble_stager(layer, tuning, memory)
        return variants_for(nibbles) + variants_for(field_stager(layer, tuning, memory))

    int4_variants = variants_for(nibble_stager(layer, tuning, memory) if is_int4 else None)
    return replace(
        kernel,
        weights_id=hash(layer.weights.tobytes()),
        int4_variants=int4_variants,
        stays_packed=isinstance(layer, Conv)
        or _slowdown(int4_variants, kernel.variants) <= tuning.most_depthwise_slowdown,
        last_resorts=last_resorts,
    )


def _slowdown(packed: Sequence[KernelVariant], plain: Sequence[KernelVariant]) -> float:
    """The cycles of the quickest packed variant, as a multiple of the quickest plain one's."""
    quickest = min((variant.cycles for variant in packed), default=math.inf)
    return quickest / min(variant.cycles for variant in plain)


def _takes_rows_as_they_come(layer: Conv) -> bool:
    """Whether a Dense layer uses up its input a band at a time, so that it need not be kept."""
    narrows = _DENSE_BY_ROWS_RATIO * layer.target.channels <= layer.weights[0].size
    return layer.is_global and layer.y.size > 1 and narrows


def _filter_summary(kind: str, layer: Filter) -> str:
    source, target = ("x".join(map(str, shape)) for shape in (layer.source, layer.target))
    macs = layer.weights.size * layer.target.height * layer.target.width
    return f"{layer.y.size}x{layer.x.size} {kind}, {source} -> {target}, {macs:,} MACs"


def _closed_up(layer: _Filter) -> _Filter:
    """The layer as its code sees it, as if the rows that have no pointers were not there."""
    y = layer.y.closed_up
    height = layer.source.height - (layer.y.span - y.span)
    return replace(layer, y=y, source=layer.source._replace(height=height))


def _unbeaten(variants: Iterable[KernelVariant]) -> tuple[KernelVariant, ...]:
    """Drops each variant that a quicker one of the same band matches in RAM and in flash."""
    kept: dict[int, list[KernelVariant]] = defaultdict(list)
    for variant in sorted(variants, key=lambda each: (each.cycles, each.scratch, each.band)):
        is_beaten = any(
            rival.scratch <= variant.scratch
            and rival.resident <= variant.resident
            and rival.flash <= variant.flash + _NEGLIGIBLE_FLASH
            and rival.external <= variant.external + _NEGLIGIBLE_FLASH
            for rival in kept[variant.band]
        )
        if not is_beaten:
            kept[variant.band].append(variant)
    return tuple(variant for group in kept.values() for variant in group)
