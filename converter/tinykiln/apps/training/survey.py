"""What a network must take to suit some data: the shape of its input, and its front end."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinykiln.apps.training.tasks import Shape
from tinykiln.conversion.options import ConvertOptions
from tinykiln.conversion.samples import DataSource, WindowRequest, describe, images, logs, wav
from tinykiln.conversion.samples.source import DataKind
from tinykiln.errors import InputError
from tinykiln.features.settings import FrontEnd

#: The window holds all of this percentage of the clips.
_CLIPS_HELD = 95
#: Sound of more rows than this is no clip of one event, and gets the usual window.
_MOST_CLIP_ROWS = 100
#: Among clips, one of this many times those rows is a recording of another kind.
_LONGEST_CLIP = 2
_USUAL_SOUND_ROWS = 49
#: All but this percentage of a log's recordings are at least as long as the window.
_RECORDINGS_LEFT_OUT = 5
#: Recordings of more readings than this are no single gestures, and get the usual window.
_MOST_GESTURE_READINGS = 128
_USUAL_READINGS = 64
_FEWEST_READINGS = 2
_IMAGES_SURVEYED = 16


def with_front_end_for(source: DataSource, options: ConvertOptions) -> ConvertOptions:
    """WAV files get `logmel` unless another is asked for, at no higher a rate than their own."""
    kind, paths = source.contents()
    if kind is not DataKind.SOUNDS:
        return options
    features = options.features or "logmel"
    rate = options.sample_rate
    # The micro frontend is for the models and the firmware of others, which expect its own rate.
    if rate is None and features != "microfrontend":
        own_rate = min(header.rate for header in wav.headers(paths))
        rate = min(own_rate, FrontEnd.of(features).sample_rate)
    return replace(options, features=features, sample_rate=rate)


def input_shape_for(
    source: DataSource, request: WindowRequest, length: int | None, *, takes_rows: bool
) -> Shape:
    """Rows and their length, or for a network that takes images, a height, width and channels.

    `length` is the user's choice of the rows in a window.
    """
    kind, paths = source.contents()
    shape: Shape
    if request.is_for_sound:
        front_end = source.with_own_channels(request).front_end(None)
        shape = length or _sound_rows(source, front_end), front_end.bands
    elif kind is DataKind.TABLES:
        channels = source.channels()
        shape = length or _log_rows(source, channels), channels
    elif length is not None:
        raise InputError(
            f"--input {length} is the length of a window, and {source.name} is no sound or log",
            hint="Give the whole shape, or leave out --input.",
        )
    elif kind is DataKind.IMAGES:
        if not paths:
            raise InputError(f"{source.name} has no images, WAV files or logs")
        return images.usual_shape(paths[:: max(len(paths) // _IMAGES_SURVEYED, 1)])
    else:
        shape = _array_shape(source)
    return shape if takes_rows or len(shape) != 2 else (*shape, 1)


def _sound_rows(source: DataSource, front_end: FrontEnd) -> int:
    kind, paths = source.contents()
    lengths: Sequence[int]
    if kind is DataKind.SOUNDS:
        rate = front_end.sample_rate
        lengths = [header.samples * rate // header.rate for header in wav.headers(paths)]
    else:
        lengths = [len(each.values) for each in logs.by_label(source.sound(front_end))]
    rows = [front_end.rows_in(length) for length in lengths]
    if np.median(rows) > _MOST_CLIP_ROWS:
        return _USUAL_SOUND_ROWS
    # Long recordings of background noise say nothing of how long a word is.
    clips = [count for count in rows if count <= _LONGEST_CLIP * _MOST_CLIP_ROWS]
    return int(np.clip(np.percentile(clips, _CLIPS_HELD, method="higher"), 1, _MOST_CLIP_ROWS))


def _log_rows(source: DataSource, channels: int) -> int:
    lengths = [len(each.values) for each in logs.by_label(source.readings(channels))]
    shortest = int(np.percentile(lengths, _RECORDINGS_LEFT_OUT, method="higher"))
    if np.median(lengths) > _MOST_GESTURE_READINGS:
        return _USUAL_READINGS
    if shortest < _FEWEST_READINGS:
        raise InputError(
            f"{source.name} changes its label too often to be a log with a line for each reading",
            hint="If each line is a whole sample, give the shape of one with --input.",
        )
    return shortest


def _array_shape(source: DataSource) -> Shape:
    [(name, array)] = source.arrays({"x": ()}).inputs.values()
    if source.batched or array.ndim not in (3, 4):
        raise InputError(
            f"the shape of one sample does not show in {name}, which is {describe(array.shape)}",
            hint="Give it with --input. For clips of PCM, add --features.",
        )
    return array.shape[1:]
