"""Runs a front end on the host, with its operators' references, on many frames at once."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tinykiln.arithmetic import Int8Array
from tinykiln.features.graph import level_graph
from tinykiln.features.scaling import level_scaling, level_unit
from tinykiln.features.settings import FrontEnd
from tinykiln.model.graph import Array, Tensor
from tinykiln.model.operators import check
from tinykiln.model.operators.base import Operator

#: About this many samples of frames are worked on at a time, which bounds the memory in use.
_BLOCK_SAMPLES = 1 << 19


def features_of(front_end: FrontEnd, clips: NDArray[np.int16]) -> NDArray[np.float32]:
    """The real features of PCM clips, each as if the device had just been initialized.

    The last axis of `clips` is time, and it becomes two: the rows, and the bands of each.
    For a front end of several channels, an axis of those follows time.
    """
    if front_end.channels > 1:
        single = front_end.of_one_channel
        by_channel = [features_of(single, each) for each in np.moveaxis(clips, -1, 0)]
        return np.concatenate(by_channel, axis=-1)
    if clips.dtype != np.int16:
        raise TypeError(f"a front end takes int16 samples, not {clips.dtype}")
    rows = front_end.rows_in(clips.shape[-1])
    features = np.empty((*clips.shape[:-1], rows, front_end.bands), np.float32)
    if features.size == 0:
        return features

    windows = sliding_window_view(clips.reshape(-1, clips.shape[-1]), front_end.frame, axis=1)
    frames = windows[:, :: front_end.hop]
    results = features.reshape(-1, rows, front_end.bands)
    rows_at_once = min(rows, _BLOCK_SAMPLES // front_end.frame)
    clips_at_once = _BLOCK_SAMPLES // (rows_at_once * front_end.frame)
    operators = _operators(front_end)
    for clip in range(0, len(frames), clips_at_once):
        states: dict[Tensor, Array] = {}
        for row in range(0, rows, rows_at_once):
            block = np.s_[clip : clip + clips_at_once, row : row + rows_at_once]
            results[block] = _levels(operators, frames[block], states) * level_unit(front_end)
    return features


def quantize_features(
    front_end: FrontEnd, features: Array, scale: float, zero_point: int
) -> Int8Array:
    """The bytes that a device makes of these features, for an input with this quantization."""
    levels = np.rint(np.asarray(features, np.float64) / level_unit(front_end))
    return level_scaling(front_end, scale, zero_point)(levels)


@lru_cache(maxsize=8)
def _operators(front_end: FrontEnd) -> Sequence[Operator]:
    return check(level_graph(front_end)).operators


def _levels(operators: Sequence[Operator], frames: Array, states: dict[Tensor, Array]) -> Array:
    """Takes frames by clip and by row. `states` carries each clip's state to the next call."""
    values = {operators[0].input: np.ascontiguousarray(frames)}
    for op in operators:
        for tensor in op.sources:
            if tensor.initial is not None and tensor not in states:
                states[tensor] = np.stack([tensor.initial] * len(frames))
        if states.keys().isdisjoint(op.sources):
            results = op.results([values[tensor] for tensor in op.sources])
        else:
            results = _row_by_row(op, values, states)
        for tensor, result in zip(op.node.outputs, results, strict=True):
            values[tensor] = result.astype(tensor.dtype, copy=False)
    return values[operators[-1].output]


def _row_by_row(
    op: Operator, values: dict[Tensor, Array], states: dict[Tensor, Array]
) -> list[Array]:
    by_row = []
    for row in range(values[op.input].shape[1]):
        sources = [states[each] if each in states else values[each][:, row] for each in op.sources]
        by_row.append(op.results(sources))
    return [np.stack(rows, axis=1) for rows in zip(*by_row, strict=True)]
