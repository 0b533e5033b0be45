"""WAV files as recorders save them, and arrays of PCM, as 16-bit mono at one sample rate."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tinykiln import progress
from tinykiln.conversion.samples.dataset import Spool, assemble, chunks, describe
from tinykiln.conversion.samples.folders import FileClasses
from tinykiln.conversion.samples.origins import origins_of
from tinykiln.conversion.samples.recording import Recording, Recordings, throughout
from tinykiln.conversion.samples.windowing import are_counts
from tinykiln.errors import InputError, ToolError
from tinykiln.features.settings import FrontEnd
from tinykiln.model.graph import Array

SUFFIXES = (".wav", ".wave")

_PCM = np.dtype(np.int16)
_FULL_SCALE = 32768
#: How many values are decoded at once.
_BLOCK_VALUES = 2**20
#: A file at a rate this many times too low is no recording of what the model hears.
_MOST_UPSAMPLING = 16
#: Floats may pass full scale by a little, and are then clipped. Beyond this they have other units.
_MOST_OVERSHOOT = 4
#: A channel with less than this share of the loudest one's power, 30 dB down, has no microphone.
_DEAD_POWER = 0.001
#: A channel whose correlation with the loudest is below this is wired the other way round.
_INVERTED_CORRELATION = -0.5
_ARRAY_HINT = "Give N clips of PCM as N x samples: int16, or floats from -1 to 1."


class WavHeader(NamedTuple):
    rate: int
    #: In each channel.
    samples: int


def read_wavs(
    root: Path, paths: Sequence[Path], name: str, found: FileClasses, rate: int
) -> Recordings:
    """`root` is the file or the folder that was given, and `found` has the class of each file."""
    spool = Spool(_PCM)
    ends = [0]
    own_rates = []
    with progress.task(f"Reading {name}", len(paths)) as advance:
        for path in paths:
            count = 0
            with _opened(path) as sound:
                own_rates.append(sound.samplerate)
                for block in _mono_blocks(sound, path, rate):
                    spool.append(_as_pcm(block))
                    count += len(block)
            if not count:
                raise InputError(
                    f"{path} has no sound in it, by its header",
                    hint="Remove it, or save it again. A recorder that is cut off before it has "
                    "closed a file leaves such a header.",
                )
            ends.append(ends[-1] + count)
            advance(1)
    pcm = spool.finish((ends[-1],))

    items = []
    for index, (path, origin) in enumerate(zip(paths, origins_of(root, paths), strict=True)):
        values = pcm[ends[index] : ends[index + 1]]
        labels = throughout(found.labels, index, len(values))
        items.append(Recording(path, str(path), values, labels, found.classes, origin=origin))
    notes = found.notes
    if min(own_rates) < rate:
        notes += (
            f"{name} has sound that was recorded at {min(own_rates):,} Hz, so it lacks the higher "
            f"frequencies that the front end hears at {rate:,} Hz",
        )
    return Recordings(name, items, notes=notes)


def headers(paths: Sequence[Path]) -> Iterator[WavHeader]:
    for path in paths:
        with _opened(path) as sound:
            yield WavHeader(sound.samplerate, sound.frames)


def pcm_recordings(
    array: Array, targets: Array | None, path: Path, name: str, front_end: FrontEnd
) -> Recordings:
    """An array of clips, or one clip, that is taken to be at the front end's sample rate."""
    clips = array[..., 0] if array.shape[-1:] == (1,) else array
    if clips.ndim <= 1 + len(front_end.sample_shape):
        clips = np.atleast_2d(clips[np.newaxis])
    has_channels = clips.shape[2:] == front_end.sample_shape
    if not has_channels or not len(clips) or clips.shape[1] < front_end.frame:
        frame = describe((front_end.frame, *front_end.sample_shape))
        raise InputError(
            f"{name} is {describe(array.shape)}, and the model takes sound",
            evidence=[f"one frame of its front end is {frame} samples"],
            hint=_ARRAY_HINT,
        )
    pcm = _array_as_pcm(clips, name)
    found = assemble(name, {"sound": pcm}, targets)
    items = []
    for index, values in enumerate(pcm):
        labels = throughout(found.labels, index, len(values))
        own_targets = None
        if found.targets is not None:
            target = found.targets[index]
            own_targets = np.broadcast_to(target, (len(values), *np.shape(target)))
        title = f"{name}: clip {index}"
        items.append(Recording(path, title, values, labels, found.classes, own_targets))
    return Recordings(name, items)


def clip_as_pcm(clip: Array, name: str, front_end: FrontEnd) -> Array:
    """One clip that a program gave, in any of the forms that an array of clips may have."""
    if (channels := front_end.channels) > 1:
        is_interleaved = clip.shape[-1:] == (channels,) or clip.ndim == 1
        if clip.size == 0 or clip.size % channels or not is_interleaved:
            raise InputError(f"{name} takes samples x {channels}, not {describe(clip.shape)}")
        return _array_as_pcm(clip.reshape(-1, channels), name)
    if clip.size == 0 or clip.size != max(clip.shape, default=0):
        raise InputError(
            f"{name} takes sound, not an array of {describe(clip.shape)}",
            hint="Give one channel of PCM: int16, or floats from -1 to 1.",
        )
    return _array_as_pcm(clip.reshape(-1), name)


def _array_as_pcm(clips: Array, name: str) -> Array:
    if clips.dtype == _PCM:
        return clips
    if clips.dtype.kind not in "if" or clips.dtype.itemsize == 1:
        raise InputError(f"{name} holds {clips.dtype} values, not PCM", hint=_ARRAY_HINT)
    peak = np.max([np.abs(chunk).max() for _, chunk in chunks(clips)])
    holds_counts = all(are_counts(chunk) for _, chunk in chunks(clips))
    # Floats that are whole and no more than 1 are silence, or a square wave at full scale.
    is_scaled = clips.dtype.kind == "f" and peak <= (1 if holds_counts else _MOST_OVERSHOOT)
    if not is_scaled and not holds_counts:
        raise InputError(f"{name} has values up to {peak:g}, so it is not PCM", hint=_ARRAY_HINT)
    spool = Spool(_PCM)
    for _, chunk in chunks(clips):
        spool.append(_as_pcm(chunk) if is_scaled else chunk)
    return spool.finish(clips.shape)


def _as_pcm(scaled: Array) -> Array:
    counts = np.round(scaled.astype(np.float32) * _FULL_SCALE)
    return np.asarray(np.clip(counts, -_FULL_SCALE, _FULL_SCALE - 1))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        import soundfile
    except OSError as error:
        raise ToolError(
            "reading WAV files needs the libsndfile library",
            evidence=[str(error)],
            hint="Install it with your system's package manager.",
        ) from error

    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"cannot read the sound in {path}",
            evidence=[error.error_string],
            hint="Remove the file, or save it again as a WAV file.",
        ) from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _mono_blocks(sound: Any, path: Path, rate: int) -> Iterator[Array]:
    """A mix of a file's channels at `rate`, from -1 to 1. Hours of it need little memory."""
    import soxr

    if sound.samplerate * _MOST_UPSAMPLING < rate:
        raise InputError(
            f"{path} has {sound.samplerate:,} samples a second, and the front end takes {rate:,}",
            hint="Give the rate of the device's sensor with --sample-rate.",
        )
    resampler = None
    if sound.samplerate != rate:
        resampler = soxr.ResampleStream(sound.samplerate, rate, 1, "float32")
    weights = _mixing_weights(sound, path)
    for block, is_last in _blocks(sound, path):
        mono = block @ weights
        yield resampler.resample_chunk(mono, last=is_last) if resampler else mono


def _mixing_weights(sound: Any, path: Path) -> Array:
    """A plain mean would halve the sound beside a dead channel, and cancel an inverted one."""
    if sound.channels == 1 or not sound.frames:
        return np.ones(sound.channels, np.float32)
    products = np.zeros((sound.channels, sound.channels))
    for block, _ in _blocks(sound, path):
        if len(block):
            varying = block - block.mean(axis=0, dtype=np.float64)
            products += varying.T @ varying
    sound.seek(0)
    powers = products.diagonal()
    loudest = powers.argmax()
    is_live = powers >= _DEAD_POWER * powers[loudest]
    is_inverted = products[loudest] < _INVERTED_CORRELATION * np.sqrt(powers * powers[loudest])
    return np.asarray(np.where(is_inverted, -1, 1) * is_live / is_live.sum(), np.float32)


def _blocks(sound: Any, path: Path) -> Iterator[tuple[Array, bool]]:
    """Samples by channels, each time with whether they are the last."""
    frames = max(_BLOCK_VALUES // sound.channels, 1)
    while True:
        block = sound.read(frames, "float32", always_2d=True)
        if not (np.abs(block) <= _MOST_OVERSHOOT).all():
            raise InputError(
                f"{path} has samples of {np.abs(block).max():g}, where full scale is 1",
                hint="Save it as 16-bit PCM, or scale its floats to run from -1 to 1.",
            )
        is_last = len(block) < frames
        yield block, is_last
        if is_last:
            return
