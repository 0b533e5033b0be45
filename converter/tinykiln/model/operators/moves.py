"""Layers that only move bytes, for any operator's lowering to build on."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from tinykiln.model.graph import Array, Tensor
from tinykiln.model.layers import (
    WHOLE,
    Axis,
    Code,
    Excerpt,
    Join,
    Layer,
    Places,
    Routine,
    Rows,
    Scan,
    View,
    Work,
    copy_work,
    height_of,
)
from tinykiln.model.operators.base import Dimensions
from tinykiln.model.operators.routine import Loop, by_rows, like, merged

#: The most inputs that one concatenation takes, so that its arguments need little stack.
_FAN_IN = 12
#: Cropping less than this many bytes is not worth doing row by row.
_SMALL = 256


def outline(tensor: Tensor) -> Array:
    """Makes an array of the tensor's shape, only so that views of it can be taken."""
    return np.empty(tensor.shape, np.uint8)


def copy_view(name: str, source: Tensor, output: Tensor, whole: Array, view: Array) -> Layer:
    """Makes the layer that copies to `output` what a NumPy view picks from `source`.

    `whole` is the `outline` of the source, and `view` is a view of that. The view's address gives
    the first byte to copy, and its strides give the loops.
    """
    assert np.may_share_memory(whole, view)
    width = source.dtype.itemsize
    start = (view.ctypes.data - whole.ctypes.data) * width
    dimensions = zip(view.shape, view.strides, strict=True)
    loops = [Loop(size, (stride * width,)) for size, stride in dimensions if size > 1]
    stateless = source.initial is None and output.initial is None
    if stateless and view.size == whole.size and view.flags.c_contiguous:
        return View(name=name, inputs=(source,), output=output)

    rows = _rows_of(source, start, loops) if stateless else WHOLE
    if rows.window and output.nbytes < _SMALL:
        rows = WHOLE
    kind = partial(Excerpt, start=start) if view.flags.c_contiguous else Routine
    height = 1
    row_bytes = 0
    if rows != WHOLE:
        # The outer loop becomes the loop over rows, which the schedule can split into bands.
        height = loops.pop(0).times
        row_bytes = source.nbytes // rows.height
        start %= row_bytes

    # An innermost loop over adjoining bytes is copied as one run.
    loops = merged([*loops, Loop(width, (1,))])
    run = 1
    if loops and loops[-1].strides == (1,):
        run = loops.pop().times
    # Unrolling pays where the inner loop is long and each turn copies only a few bytes.
    unroll = run <= 4 and bool(loops) and loops[-1].times >= 8
    params = {
        "loops": tuple(loops),
        "run": run,
        "unroll": unroll,
        "row_bytes": row_bytes,
        "row_stride": rows.window.stride if rows.window else 0,
    }
    runs = output.nbytes // run
    step = loops[-1].strides[0] if loops else row_bytes
    work = copy_work(runs, run, Places(start, step), Places(step=run))
    if loops and not unroll:
        work += Work({"strided copy: turn": runs})
    return kind(
        name=name,
        inputs=(source,),
        output=output,
        code=Code("strided_copy", params, {"start": start}, stack_slots=2 + 2 * len(loops)),
        height=height,
        reads=(rows,),
        work=work,
    )


def _rows_of(source: Tensor, start: int, loops: Sequence[Loop]) -> Rows:
    """Says which rows of the source each turn of the outer loop reads.

    If a turn does not stay within one row, or the rows are not read in order, the copy needs the
    whole source at once.
    """
    height = height_of(source.shape)
    if height == 1 or not loops:
        return WHOLE
    row_bytes = source.nbytes // height
    first, offset = divmod(start, row_bytes)
    stride, remainder = divmod(loops[0].strides[0], row_bytes)
    reaches = [(loop.times - 1) * loop.strides[0] for loop in loops[1:]]
    lowest = offset + sum(reach for reach in reaches if reach < 0)
    highest = offset + sum(reach for reach in reaches if reach > 0)
    if stride < 1 or remainder or lowest < 0 or highest >= row_bytes:
        return WHOLE
    if loops[0].times == height:
        return Rows(height)
    return Rows(height, Axis(stride=stride, pad=-first))


def select(name: str, source: Tensor, output: Tensor, view: Callable[[Array], Array]) -> Layer:
    """Copies what `view` picks from `source`, by NumPy's slicing, transposing and broadcasting."""
    whole = outline(source)
    return copy_view(name, source, output, whole, view(whole))


def cut(name: str, source: Tensor, index: tuple[slice, ...]) -> Layer:
    """Slices `source` into a new tensor."""
    whole = outline(source)
    return copy_view(name, source, like(source, whole[index].shape), whole, whole[index])


def join(name: str, parts: Sequence[Tensor], output: Tensor, outer: Dimensions) -> Iterator[Layer]:
    """Concatenates along the dimension that follows the `outer` ones, which all share."""
    pieces = math.prod(outer)
    while len(parts) > _FAN_IN:
        joined_groups = []
        for first in range(0, len(parts), _FAN_IN):
            group = parts[first : first + _FAN_IN]
            size = sum(part.size for part in group)
            joined = like(output, (*outer, size // pieces))
            yield from join(name, group, joined, outer)
            joined_groups.append(joined)
        parts = joined_groups
    if len(parts) == 1 and parts[0].data is None:
        yield View(name=name, inputs=(parts[0],), output=output)
        return
    height = height_of((*outer, 1))
    widths = tuple(part.nbytes // pieces for part in parts)
    code = Code("concatenate", {"widths": widths, "pieces": pieces // height}, stack_slots=2)
    work = Work({"concatenate: piece": pieces})
    for index, width in enumerate(widths):
        target = Places(start=sum(widths[:index]), step=sum(widths))
        work += copy_work(pieces, width, Places(step=width), target)
    routine = by_rows(name, parts, output, code, height=height, work=work)
    yield Join(**vars(routine)) if pieces == 1 else routine


def take(
    name: str, source: Tensor, output: Tensor, indices: Sequence[ArrayLike]
) -> Iterator[Layer]:
    """Picks the given positions along each dimension of `source` in turn."""
    picks = {}
    for axis, wanted in enumerate(indices):
        positions = np.ravel(wanted)
        if not np.array_equal(positions, np.arange(source.shape[axis])):
            picks[axis] = positions
    if not picks:
        yield View(name=name, inputs=(source,), output=output)
    # Inner dimensions go first: they move the smallest pieces, and there are fewest of them now.
    for axis, positions in reversed(picks.items()):
        outer = source.shape[:axis]
        length = source.shape[axis]
        inner = source.shape[axis + 1 :]
        target = output if axis == min(picks) else like(source, (*outer, len(positions), *inner))
        pieces = math.prod(outer)
        run = math.prod(inner) * source.dtype.itemsize
        height = height_of(source.shape) if pieces > 1 else 1
        params = {
            "pieces": pieces // height,
            "length": length,
            "picks": len(positions),
            "run": run,
            "piece_bytes": length * run,
        }
        offsets = (positions * run).astype(np.int32)
        code = Code("take", params, {"offsets": offsets}, stack_slots=4)
        runs = pieces * len(positions)
        work = copy_work(runs, run, Places(step=run), Places(step=run))
        work += Work({"take: run": runs}, (Scan(offsets.nbytes, pieces),))
        yield by_rows(name, [source], target, code, height=height, work=work)
        source = target
