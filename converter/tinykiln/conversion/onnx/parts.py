"""Takes values apart, joins them and pads them, in whatever order their tensors hold them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tinykiln.conversion.onnx.builder import GraphBuilder, integers
from tinykiln.conversion.onnx.values import ComputedValue, KnownValue, Value, shape_in
from tinykiln.model.graph import Array, constant

#: For each axis, how many values are added before it and after it.
Padding = Sequence[tuple[int, int]]


def sliced(builder: GraphBuilder, x: Value, ranges: Mapping[int, range]) -> Value:
    """The indices that `ranges` gives for some of the axes, and all of the others."""
    kept = [ranges.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    if isinstance(x, KnownValue):
        return KnownValue(x.data[np.ix_(*(np.array(each, int) for each in kept))])
    if not all(kept):
        return KnownValue(np.zeros([len(each) for each in kept], x.tensor.dtype))
    for axis, indices in enumerate(kept):
        if indices.step < 0:
            x = gathered(builder, x, axis, np.array(indices))
            kept[axis] = range(len(indices))
    return cropped(builder, x, kept)


def cropped(builder: GraphBuilder, x: ComputedValue, kept: Sequence[range]) -> ComputedValue:
    """`kept` has the indices of each axis, which ascend."""
    if tuple(map(len, kept)) == x.shape:
        return x
    selected = x.positions[tuple(slice(each.start, each.stop, each.step) for each in kept)]
    if part := _joined_part(builder, x, selected):
        return part

    order = x.stored_order()
    # TFLite Micro slices at most four dimensions, so those of size 1 may have to go.
    axes = [axis for axis in order if x.shape[axis] > 1 or len(order) <= 4]
    source = builder.reshape(builder.laid_out(x, order), [x.shape[axis] for axis in axes])
    begin = integers([kept[axis][0] for axis in axes])
    shape = [len(kept[axis]) for axis in axes]
    if all(each.step == 1 or len(each) == 1 for each in kept):
        kind = "SLICE"
        bounds = [integers(shape)]
    else:
        kind = "STRIDED_SLICE"
        end = integers([kept[axis][-1] + 1 for axis in axes])
        bounds = [end, integers([min(kept[axis].step, x.shape[axis]) for axis in axes])]
    result = builder.add(kind, source, begin, *bounds, shape=shape, dtype=source.dtype)
    return builder.view(result, order, selected.shape)


def _joined_part(builder: GraphBuilder, x: ComputedValue, selected: Array) -> ComputedValue | None:
    """The tensor that a concatenation put at the `selected` positions, if there is just one.

    So the last step of a recurrent layer is read from that step, and the others need not be kept.
    """
    join = builder.maker(x.tensor)
    if join is None or join.kind != "CONCATENATION":
        return None
    axis = join.options["axis"]
    coordinates = list(np.unravel_index(selected, x.tensor.shape))
    first, last = coordinates[axis].min(), coordinates[axis].max()
    start = 0
    for part in filter(None, join.inputs):
        is_within = start <= first and last < start + part.shape[axis]
        if is_within and part.size == selected.size and part.data is None:
            coordinates[axis] = coordinates[axis] - start
            return ComputedValue(part, np.asarray(np.ravel_multi_index(coordinates, part.shape)))
        start += part.shape[axis]
    return None


def gathered(builder: GraphBuilder, x: ComputedValue, axis: int, indices: Array) -> ComputedValue:
    """The elements at these indices along an axis, in their sequence."""
    if indices.min() < 0 or indices.max() >= x.shape[axis]:
        raise ValueError(f"it reads beyond an axis of {x.shape[axis]} values")
    steps = np.unique(np.diff(indices))
    if len(steps) <= 1 and (steps > 0).all():
        kept = [range(size) for size in x.shape]
        kept[axis] = range(indices[0], indices[-1] + 1, steps[0] if len(steps) else 1)
        return cropped(builder, x, kept)
    order = x.stored_order()
    source = builder.laid_out(x, order)
    stored_axis = order.index(axis)
    shape = list(source.shape)
    shape[stored_axis] = len(indices)
    result = builder.add(
        "GATHER", source, integers(indices), shape=shape, dtype=source.dtype, axis=stored_axis
    )
    return builder.view(result, order)


def joined(builder: GraphBuilder, parts: Sequence[Value], axis: int) -> Value:
    """A concatenation."""
    parts = [part for part in parts if part.size]
    computed = [part for part in parts if isinstance(part, ComputedValue)]
    if len(parts) == 1:
        return parts[0]
    if not computed:
        return KnownValue(
            np.concatenate([p.data for p in parts if isinstance(p, KnownValue)], axis)
        )
    if len({part.shape[:axis] + part.shape[axis + 1 :] for part in parts}) > 1:
        raise ValueError(f"it joins the shapes {', '.join(str(part.shape) for part in parts)}")

    # Flattened feature maps are joined as they lie, and the result remembers where each went.
    picks = [np.arange(part.shape[axis]) for part in parts]
    if all(part.size == part.shape[axis] for part in parts):
        for number, part in enumerate(parts):
            if isinstance(part, ComputedValue):
                parts[number], picks[number] = part.sorted_along(axis)
    order = max(computed, key=lambda part: part.size).stored_order()
    tensors = [builder.laid_out(part, order) for part in parts]
    shape = list(tensors[0].shape)
    shape[order.index(axis)] = sum(part.shape[axis] for part in parts)
    dtype = computed[0].tensor.dtype
    result = builder.add(
        "CONCATENATION", *tensors, shape=shape, dtype=dtype, axis=order.index(axis)
    )
    starts = np.cumsum([0, *map(len, picks)])
    places = np.concatenate(
        [np.argsort(each) + at for each, at in zip(picks, starts, strict=False)]
    )
    return builder.view(result, order).rearranged(lambda positions: positions.take(places, axis))


def padded(
    builder: GraphBuilder, x: ComputedValue, padding: Padding, fill: float = 0.0, mode: str = ""
) -> ComputedValue:
    """Pads with `fill`, or else in one of the `mode`s of TFLite's MIRROR_PAD."""
    if not np.any(padding):
        return x
    order = x.stored_order()
    source = builder.laid_out(x, order)
    margins = [padding[axis] for axis in order]
    shape = [size + sum(margin) for size, margin in zip(shape_in(x, order), margins, strict=True)]
    builder.require_room(math.prod(shape))
    if mode:
        result = builder.add("MIRROR_PAD", source, integers(margins), shape=shape, mode=mode)
    elif fill:
        result = builder.add("PADV2", source, integers(margins), constant([fill]), shape=shape)
    else:
        result = builder.add("PAD", source, integers(margins), shape=shape)
    return builder.view(result, order)
