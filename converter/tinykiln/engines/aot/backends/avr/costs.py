"""What the AVR's kernels take, as counts of the kinds of work that `prices.py` has prices for.

Assembly is counted instruction by instruction. C is counted in its loops' passes and its calls.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from tinykiln.arithmetic import Rescale, divide_up
from tinykiln.engines.aot.backends.avr.dot import Dot
from tinykiln.engines.aot.backends.avr.prices import counted, cycles_of
from tinykiln.engines.aot.backends.portable import Elementwise
from tinykiln.engines.aot.backends.portable.likelihood import overhang, positive_share, share_above
from tinykiln.engines.aot.backends.portable.pooling import MOST_RECIPROCAL_COUNT
from tinykiln.engines.aot.backends.portable.tiles import Clamp, Tiling
from tinykiln.engines.aot.kernels import KernelVariant, Storage, bands, pointer_runs
from tinykiln.engines.aot.kernels.geometry import WindowGeometry
from tinykiln.engines.aot.kernels.traversal import Traversal
from tinykiln.engines.aot.kernels.variants import TYPICAL_CODE_BYTES
from tinykiln.model.layers import Add, Code, Conv, Filter, Lookup, Pool, Reduce, Rows, Work

#: An accumulator this large has a third byte, and takes the longer way through an epilogue.
_LONG_SUM = 2**16
#: What an epilogue in assembly takes for each whole byte of its shift.
_BYTE_SHIFT_CYCLES = 6


class _TileFunction(Protocol):
    def cycles(self, padded_share: float) -> float: ...


def variants(
    code: Callable[[], Code],
    height: int,
    reads: tuple[Rows, ...],
    *,
    method: str,
    work: Callable[[int], Work],
    flash: int,
    scratch: int = 0,
    storage: Storage | None = None,
) -> Iterator[KernelVariant]:
    """A variant for each band. `work` gives the layer's work for a band, without its calls."""
    for band in bands(height, reads):
        total = work(band) + _calls(height, band, reads)
        yield KernelVariant(
            method=method,
            band=band,
            cycles=cycles_of(total),
            scratch=scratch,
            flash=flash,
            code=code,
            work=total,
            storage=storage,
        )


def c_variants(
    code: Code,
    height: int,
    reads: tuple[Rows, ...],
    work: Work,
    *,
    each_call: Work | None = None,
    scratch: int = 0,
) -> Iterator[KernelVariant]:
    """A variant for each band, of plain C. `each_call` is further work for each of its calls."""
    per_call = counted(argument=len(code.args) + len(reads)) + (each_call or Work())

    def work_for(band: int) -> Work:
        return work + per_call * divide_up(height, band)

    flash = code.constant_bytes + TYPICAL_CODE_BYTES
    return variants(
        lambda: code, height, reads, method="C", work=work_for, flash=flash, scratch=scratch
    )


def _calls(height: int, band: int, reads: tuple[Rows, ...]) -> Work:
    runs = [run for read in reads for run in pointer_runs(read, band)]
    pointers = counted(pointer_run=len(runs), row_pointer=sum(run.rows for run in runs))
    call = counted(band_call=1) if band < height or runs else counted(whole_call=1)
    return (call + pointers) * divide_up(height, band)


def rescale(shift: float | Sequence[int]) -> Work:
    """One call of the C function `rescale`, with the mean of these shifts."""
    shifts = np.ravel(shift).astype(int)
    # Whole bytes of a shift to the right are moves. The other bits are shifted one at a time.
    bits = np.where(shifts < 0, (-shifts - 1) % 8, shifts)
    return counted(
        rescale=1, right_shift=float((shifts < 0).mean()), shifted_bit=float(bits.mean())
    )


def loop_nest(times: Sequence[int]) -> Work:
    """The passes of all but the innermost of these loops. Those of that one go with its body."""
    return counted(outer_pass=sum(math.prod(times[:depth]) for depth in range(1, len(times))))


def append(count: int) -> Work:
    """One use of `TK_APPEND`, which has a loop if it copies eight bytes or more."""
    passes = count // 4 if count >= 8 else 0
    # A byte is a load and a store, of two cycles each. From 256 passes on, counting takes longer.
    pass_cycles = 4 if passes >= 256 else 3
    return counted(cycle=4 * count + pass_cycles * passes)


def _im2col(layer: Filter) -> Work:
    """Copies are of whole rows of the window, except where it reaches past the input's sides."""
    window = WindowGeometry.of(layer)
    height, width, _ = layer.target
    _, padded_rows = overhang(layer.y, layer.source.height, height)
    edge_columns, padded_columns = overhang(layer.x, layer.source.width, width)
    rows = height * layer.y.size
    inner_columns = width - edge_columns if window.has_whole_lines else 0

    row_copy = append(window.line_bytes)
    if window.has_few_whole_rows:
        row_copy += counted(im2col_unrolled_row=1)
    else:
        row_copy += counted(im2col_row=1)
    row_fill = counted(im2col_fill=1, filled_byte=window.line_bytes)
    work = (row_copy * (rows - padded_rows) + row_fill * padded_rows) * inner_columns

    other_taps = (width - inner_columns) * layer.x.size
    copied = (rows - padded_rows) * (other_taps - padded_columns)
    work += (append(window.channels) + counted(im2col_tap=1)) * copied
    work += counted(im2col_fill=1, filled_byte=window.channels) * (rows * other_taps - copied)
    return work + counted(
        im2col_tap_row=rows * (width - inner_columns), im2col_pixel=height * width, row=height
    )


def _c_epilogue(scaling: Rescale, is_shared: bool = False) -> Work:
    epilogue = counted(c_epilogue=1, shared_epilogue=1 if is_shared else 0)
    return rescale(scaling.shift.tolist()) + epilogue


def _dot_epilogue(layer: Filter) -> Work:
    """After a ReLU, negative sums are not scaled. Elsewhere they take the longer way."""
    positive = positive_share(layer)
    long = positive * share_above(layer, _LONG_SUM)
    byte_shifts = float(((-layer.rescale.shift - 1).clip(0) // 8).mean())
    if Clamp.of(layer.rescale).down == 0:
        return counted(
            skipped_scale=1 - positive,
            short_scale=positive - long,
            long_scale=long,
            cycle=_BYTE_SHIFT_CYCLES * byte_shifts * positive,
        )
    return counted(
        short_scale=positive - long,
        long_scale=long + 1 - positive,
        signed_clamp=1,
        cycle=_BYTE_SHIFT_CYCLES * byte_shifts,
    )


def filter_by_pixels(
    layer: Filter, traversal: Traversal, calls: Mapping[Dot, int], sources: int, is_shared: bool
) -> Callable[[int], Work]:
    """`calls` has the calls of each function for one pixel and one of the `sources`."""
    pixel = Work()
    for dot, times in calls.items():
        if dot.clamp:
            call = counted(dot_call=1) + _dot_epilogue(layer) * dot.channels
        else:
            call = counted(batch_call=1) + _c_epilogue(layer.rescale, is_shared) * dot.channels
        pixel += (call + counted(cycle=dot.cycles)) * times * sources
    work = pixel * traversal.pixels
    if traversal.kind != "flat":
        work += _im2col(layer)
    return lambda band: work


def dense_by_rows(layer: Conv, dot: Dot) -> Callable[[int], Work]:
    work = counted(cycle=dot.cycles, dot_call=1) * layer.source.height
    work += (_c_epilogue(layer.rescale) + counted(filled_byte=4)) * dot.channels
    return lambda band: work


def tiles(tiling: Tiling, functions: Sequence[_TileFunction]) -> Callable[[int], Work]:
    layer = tiling.layer
    tile = tiling.tile
    if tile.clamp.down == 0:
        epilogue = counted(tile_result=1, tile_estimate=positive_share(layer))
    else:
        epilogue = counted(tile_result=1, tile_estimate=1, tile_sign=1)
    results = epilogue * layer.output.size
    call_cycles = [function.cycles(tiling.padded_line_share) for function in functions]

    def work_for(band: int) -> Work:
        work = results
        for run, cycles in zip(tiling.runs, call_cycles, strict=True):
            work += counted(cycle=cycles, tile_call=1) * tiling.calls(run, band).total()
        if not tiling.is_sequence:
            return work + counted(row=1, tile_line=tile.lines) * layer.target.height
        lines = tiling.calls(tiling.runs[0], band).total() * tile.lines
        copy = (append(tile.channels) + counted(im2col_row=1)) * tiling.line_rows
        work += counted(sequence_line=1, sequence_row=tiling.line_rows) * lines
        return work + copy * tiling.copied_lines(band)

    return work_for


def _average(count: int, has_reciprocal: bool) -> Work:
    if has_reciprocal:
        return counted(reciprocal_average=1)
    return counted(shifted_average=1) if count in (2, 4, 8, 16) else counted(divided_average=1)


def pool(layer: Pool, code: Code) -> Work:
    """A window that is small and lies inside the input is unrolled. Any other is a loop."""
    height, width, channels = layer.target
    taps = layer.y.size * layer.x.size
    edge_rows, padded_rows = overhang(layer.y, layer.source.height, height)
    edge_columns, padded_columns = overhang(layer.x, layer.source.width, width)
    unrolled = (height - edge_rows) * (width - edge_columns) if code.params["unrolled"] else 0
    looped = height * width - unrolled
    rows = height * layer.y.size - padded_rows
    looped_rows = rows * width - unrolled * layer.y.size
    looped_taps = rows * (width * layer.x.size - padded_columns) - unrolled * taps

    channel = counted(pool_result=unrolled, looped_result=looped, looped_row=looped_rows)
    work = counted(pool_row=height, pool_line=unrolled * layer.y.size)
    if code.params["loops_over_window"]:
        work += counted(clipped_window=height * width)
    if layer.kind == "max":
        # The first tap needs no comparison, unless the results have a lower clamp.
        compared = taps if layer.low > -128 else taps - 1
        channel += counted(max_tap=unrolled * compared, looped_max_tap=looped_taps)
        channel += counted(pool_clamp=height * width if layer.high < 127 else 0)
    else:
        channel += counted(sum_tap=unrolled * taps, looped_sum_tap=looped_taps)
        channel += _average(taps, bool(code.params["whole_reciprocal"])) * unrolled
        channel += _average(taps, taps <= MOST_RECIPROCAL_COUNT) * looped
        channel += counted(pool_clamp=height * width if code.params["clamps"] else 0)
        work += counted(window_reciprocal=looped if taps <= MOST_RECIPROCAL_COUNT else 0)
    if channels > 1:
        work += counted(channel_loop=height * width)
    return work + channel * channels


def reduce(layer: Reduce) -> Work:
    height, width, channels = layer.source
    pixels = height * width
    strided = pixels if channels > 1 else 0
    if layer.kind == "max":
        return counted(reduced_max=pixels, reduced_stride=strided, reduce_max_result=1) * channels
    channel = counted(reduced_sum=pixels, reduced_stride=strided, reduce_result=1)
    if layer.kind == "sum":
        channel += rescale(layer.rescale.shift.tolist())
    else:
        channel += _average(pixels, pixels <= MOST_RECIPROCAL_COUNT)
    return channel * channels


def reduce_call(layer: Reduce) -> Work:
    """Each call loads and stores every channel's running result."""
    if layer.kind == "max":
        return counted(reduce_call=1, reduce_max_channel=layer.source.channels)
    return counted(reduce_call=1, reduce_channel=layer.source.channels)


def lookup(layer: Lookup) -> Work:
    return counted(lookup=layer.output.size, lookup_layer=1)


def elementwise(chain: Elementwise) -> Work:
    value = counted(chain_value=1)
    for operand, stride in zip(chain.operands, chain.loops[-1].strides[:-1], strict=True):
        if stride:
            value += counted(chain_constant=1) if operand.in_flash else counted(chain_input=1)
    if len(chain.loops) > 1:
        value += counted(nested_value=1)
    for link, stage in zip(chain.links, chain.numeric_stages, strict=True):
        if isinstance(link, Lookup):
            value += counted(chain_lookup=1)
        elif stage.form == "product":
            value += counted(chain_product=1)
        elif stage.form == "linear_add":
            shift = int(stage.numbers["shift"])
            value += counted(chain_linear_add=1, shifted_bit=shift % 8)
        elif isinstance(link, Add):
            value += counted(chain_general_add=1) + rescale(link.rescale.shift.tolist())
            for scaling in link.scalings:
                value += rescale(scaling.shift.tolist())
        else:
            value += counted(chain_general_product=1) + rescale(link.rescale.shift.tolist())
        if not isinstance(link, Lookup) and not chain.has_own_code:
            value += counted(numbers_as_arguments=1)
    return value * chain.layer.output.size + loop_nest([loop.times for loop in chain.loops])
