"""Finds the layers that only scale and shift a model's inputs, while the model is traced."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tinykiln.conversion.quantize.original import Leading
from tinykiln.conversion.samples import Preprocessing

_AFFINE = ("Rescaling", "Normalization", "BatchNormalization")
_RESHAPING = ("Flatten", "Reshape")
#: A layer is tried at zero and this far from it, so that a large offset costs no precision.
_FAR = 2.0**40

#: The inputs that a tensor holds. If it holds several, each comes with its number of channels.
_Widths = dict[str, int]


class LeadingLayers:
    """Follows the tensors that are the inputs, at most scaled, shifted, reshaped or joined."""

    def __init__(self, *, leave_out: bool) -> None:
        self.found: list[Leading] = []
        self._leave_out = leave_out
        self._raw: dict[Any, _Widths] = {}

    def start(self, inputs: Mapping[str, Any]) -> None:
        self._raw = {tensor.ref(): {name: 0} for name, tensor in inputs.items()}

    def call(self, layer: Any, name: str, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The layer's result if that is still such a tensor, and otherwise None."""
        kind = type(layer).__name__
        widths = self._widths(layer, args)
        if not widths:
            return None
        if kind in _AFFINE:
            steps = _measure(call, args[0].shape, list(widths.values()))
            for port, step in zip(widths, steps, strict=True):
                self.found.append(Leading(name, kind, port, step))
        if kind in _AFFINE and self._leave_out:
            result = tf.cast(args[0], tf.float32)
        else:
            result = call(*args, **kwargs)
        self._raw[result.ref()] = widths
        return result

    def _widths(self, layer: Any, args: Any) -> _Widths | None:
        """The inputs that the layer's result holds, if it holds nothing else."""
        kind = type(layer).__name__
        if kind not in (*_AFFINE, *_RESHAPING, "Concatenate") or not args:
            return None
        parts = [self._raw.get(x.ref(), {}) for x in tf.nest.flatten(args[0])]
        widths = {name: width for part in parts for name, width in part.items()}
        if kind in _RESHAPING:
            keeps_order = getattr(layer, "data_format", None) != "channels_first"
            return dict.fromkeys(widths, 0) if keeps_order and len(widths) == 1 else None
        if kind == "Concatenate":
            joins_channels = layer.axis in (-1, len(args[0][0].shape) - 1)
            one_input_each = all(len(part) == 1 for part in parts) and len(widths) == len(parts)
            if not (joins_channels and one_input_each):
                return None
            return {name: x.shape[-1] for name, x in zip(widths, args[0], strict=True)}
        return widths


def _measure(call: Callable[..., Any], shape: Any, widths: Sequence[int]) -> list[Preprocessing]:
    """The scale and offset that a layer applies to each input in its channels."""
    with tf.init_scope():
        offset = np.asarray(call(tf.fill(shape, 0.0)), np.float64)
        distant = np.asarray(call(tf.fill(shape, _FAR)), np.float64)
    scale = (distant - offset) / _FAR
    boundaries = np.cumsum(widths)[:-1].astype(int)
    parts = zip(np.split(scale, boundaries, -1), np.split(offset, boundaries, -1), strict=True)
    return [Preprocessing(_shortest(scales), _shortest(offsets)) for scales, offsets in parts]


def _shortest(values: Any) -> tuple[float, ...]:
    """One value if all are equal, or else one for each channel, or else all of them."""
    flat = values.ravel()
    for period in (1, values.shape[-1]):
        if (flat.reshape(-1, period) == flat[:period]).all():
            return tuple(flat[:period].tolist())
    return tuple(flat.tolist())
