"""Resize, and Upsample, which it replaced."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tinykiln.conversion.onnx.builder import GraphBuilder, integers
from tinykiln.conversion.onnx.elementwise import affine, binary
from tinykiln.conversion.onnx.operation import Operation, UnmappableError, maps
from tinykiln.conversion.onnx.parts import gathered
from tinykiln.conversion.onnx.values import ComputedValue, Value
from tinykiln.model.graph import Array


class _Stretch(NamedTuple):
    """One axis, with its lengths before and after. `scale` may differ a little from their ratio."""

    axis: int
    before: int
    after: int
    scale: float


#: For each of ONNX's conventions, where in the input the outputs with these indices lie.
_COORDINATES: Mapping[str, Callable[[Array, _Stretch], Array]] = {
    "asymmetric": lambda index, s: index / s.scale,
    "half_pixel": lambda index, s: (index + 0.5) / s.scale - 0.5,
    "pytorch_half_pixel": lambda index, s: ((index + 0.5) / s.scale - 0.5) * (s.after > 1),
    "tf_half_pixel_for_nn": lambda index, s: (index + 0.5) / s.scale,
    "align_corners": lambda index, s: index * (s.before - 1) / max(s.after - 1, 1),
}
_ROUNDINGS: Mapping[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}
#: The conventions that TFLite's operators have, and the options that choose them.
_BILINEAR_OPTIONS: Mapping[str, Mapping[str, bool]] = {
    "asymmetric": {},
    "half_pixel": {"half_pixel_centers": True},
    "align_corners": {"align_corners": True},
}


@maps("Resize", "Upsample", integers=True)
def _resize(op: Operation) -> Value:
    mode = op.attribute("mode", "nearest")
    is_old = op.kind == "Upsample" or op.opset < 11
    convention = op.attribute(
        "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel"
    )
    stretches = [each for each in _stretches(op, is_old) if each.before != each.after]
    if mode == "cubic" or convention not in _COORDINATES:
        raise UnmappableError(f"is {mode} with {convention}; use nearest or bilinear")
    if op.attribute("antialias") and any(each.scale < 1 for each in stretches):
        raise UnmappableError("is antialiased; use antialias=False, or average pooling")
    places = {each: _places(convention, each) for each in stretches}
    if mode != "nearest":
        return _linear(op.builder, op.x, places)

    picks = {}
    for each, coordinates in places.items():
        old_rounding = "floor" if each.scale > 1 else "ceil"
        rounding = op.attribute("nearest_mode", old_rounding if is_old else "round_prefer_floor")
        picks[each] = _ROUNDINGS[rounding](coordinates).astype(np.int64)
    return _nearest(op.builder, op.x, picks)


def _stretches(op: Operation, is_old: bool) -> list[_Stretch]:
    shape = op.x.shape
    axes = [axis % len(shape) for axis in op.attribute("axes", range(len(shape)))]
    sizes = op.setting("sizes", 3)
    if sizes:
        if op.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise UnmappableError("keeps the aspect ratio; give it the exact sizes")
        # An exporter writes the size of the batch here too.
        sizes = [shape[0] if axis == 0 else size for axis, size in zip(axes, sizes, strict=True)]
        scales = [size / shape[axis] for axis, size in zip(axes, sizes, strict=True)]
    else:
        scales = op.setting("scales", 1 if is_old else 2)
        lengths = np.array([shape[axis] for axis in axes], np.float32)
        sizes = [math.floor(size) for size in lengths * np.array(scales, np.float32)]
    op.builder.require_room(max(sizes))
    return [
        _Stretch(axis, shape[axis], size, scale)
        for axis, size, scale in zip(axes, sizes, scales, strict=True)
    ]


def _places(convention: str, stretch: _Stretch) -> Array:
    """In float32, as the runtime has them, since a place may lie just between two inputs."""
    indices = np.arange(stretch.after, dtype=np.float32)
    return np.asarray(np.clip(_COORDINATES[convention](indices, stretch), 0, stretch.before - 1))


def _nearest(builder: GraphBuilder, x: ComputedValue, picks: Mapping[_Stretch, Array]) -> Value:
    def is_repeated(stretch: _Stretch) -> bool:
        times, rest = divmod(stretch.after, stretch.before)
        return not rest and np.array_equal(picks[stretch], np.arange(stretch.after) // times)

    if all(map(is_repeated, picks)):
        resized = _as_image(builder, "RESIZE_NEAREST_NEIGHBOR", x, picks, half_pixel_centers=True)
        if resized:
            return resized
    for stretch, indices in picks.items():
        x = gathered(builder, x, stretch.axis, indices)
    return x


def _linear(builder: GraphBuilder, x: ComputedValue, places: Mapping[_Stretch, Array]) -> Value:
    for convention, options in _BILINEAR_OPTIONS.items():
        exact = {each: each._replace(scale=each.after / each.before) for each in places}
        if all(np.allclose(places[each], _places(convention, exact[each])) for each in places) and (
            resized := _as_image(builder, "RESIZE_BILINEAR", x, places, **options)
        ):
            return resized
    # Any other interpolation weighs the two neighbours, along one axis at a time.
    for stretch, coordinates in places.items():
        lower = np.floor(coordinates).astype(np.int64)
        upper = np.minimum(lower + 1, stretch.before - 1)
        share = (coordinates - lower).reshape(-1, *(1,) * (len(x.shape) - stretch.axis - 1))
        below = affine(builder, gathered(builder, x, stretch.axis, lower), 1 - share)
        above = affine(builder, gathered(builder, x, stretch.axis, upper), share)
        total = binary(builder, "ADD", below, above)
        assert isinstance(total, ComputedValue)
        x = total
    return x


def _as_image(
    builder: GraphBuilder,
    kind: str,
    x: ComputedValue,
    stretches: Mapping[_Stretch, Array],
    **options: bool,
) -> ComputedValue | None:
    """Resizes with TFLite's operator, if the axes that change are an image's or a sequence's."""
    if not stretches:
        return x
    rank = len(x.shape)
    lengths = {each.axis: each.after for each in stretches}
    fixed = [axis for axis in x.stored_order() if axis not in lengths and axis != 0]
    if rank not in (3, 4) or 0 in lengths or not fixed:
        return None
    order = x.order_ending_in(fixed[-1])
    if order[0] != 0:
        return None
    shape = [lengths.get(axis, x.shape[axis]) for axis in order]
    source = builder.laid_out(x, order)
    image = list(shape)
    if rank == 3:
        source = builder.reshape(source, (source.shape[0], 1, *source.shape[1:]))
        image.insert(1, 1)
    result = builder.add(
        kind, source, integers(image[1:3]), shape=image, dtype=source.dtype, **options
    )
    return builder.view(result, order, [lengths.get(axis, x.shape[axis]) for axis in range(rank)])
