"""Where samples come from, before the model's shapes are known."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

from tinykiln.conversion import sources
from tinykiln.conversion.samples import clips, frames, images, logs, objects, table, wav
from tinykiln.conversion.samples.arrays import Arrays, read_npy, read_npz
from tinykiln.conversion.samples.axes import arrange
from tinykiln.conversion.samples.camera import Camera
from tinykiln.conversion.samples.dataset import Dataset, Shapes
from tinykiln.conversion.samples.folders import FileClasses, files_in, sound_classes
from tinykiln.conversion.samples.layout import Layouts
from tinykiln.conversion.samples.origins import split_lists
from tinykiln.conversion.samples.recording import Recordings
from tinykiln.conversion.samples.windowing import WindowRequest
from tinykiln.errors import InputError
from tinykiln.features.settings import FRONT_END_KINDS, FrontEnd

#: A path, an array, (x, y), arrays by input name, or an iterable of samples or batches.
DataLike = str | PathLike[str] | Iterable[Any] | Callable[[], Iterable[Any]]

_TABLES = (".csv", ".tsv", ".txt")
_ARRAYS = (".npy", ".npz")
#: What a model asks for if it takes no stream, unless its data is a log.
NO_WINDOWS = WindowRequest()


class DataKind(Enum):
    ARRAYS = auto()
    IMAGES = auto()
    SOUNDS = auto()
    TABLES = auto()


class _FileLease:
    """A temporary file lasts as long as this does. Every copy of its `DataSource` holds it."""


@dataclass(frozen=True)
class DataSource:
    """Always a file or folder, so that it can be hashed, and read by another process."""

    path: Path
    #: What messages call it.
    name: str
    label_column: str | None = None
    ignore_column: str | None = None
    resize: bool = False
    #: Whether its arrays may have an axis of batches.
    batched: bool = False
    #: What was left out when Python's objects were written to the file.
    notes: tuple[str, ...] = ()
    #: The camera that the first input's samples are seen through.
    camera: Camera | None = None
    lease: _FileLease = field(default_factory=_FileLease, repr=False, compare=False)

    @classmethod
    def of(
        cls,
        data: DataLike,
        *,
        label_column: str | None = None,
        ignore_column: str | None = None,
        resize: bool = False,
        camera: Camera | None = None,
    ) -> Self:
        if not isinstance(data, str | PathLike):
            return cls._of_objects(data, label_column, camera)
        path = Path(data)
        if not path.exists():
            raise InputError(f"cannot read {path}: no such file or folder")
        if not path.is_dir() and path.suffix.lower() not in (*_ARRAYS, *_TABLES, *wav.SUFFIXES):
            raise InputError(
                f"{path} is not a kind of data that tinykiln reads",
                hint="Give an .npy, .npz, .csv or .wav file, or a folder of images, "
                "WAV files or CSV logs.",
            )
        return cls(path.absolute(), str(path), label_column, ignore_column, resize, camera=camera)

    @classmethod
    def _of_objects(cls, data: Any, label_column: str | None, camera: Camera | None) -> Self:
        folder = tempfile.mkdtemp(prefix="tinykiln-")
        path = Path(folder, "samples.npz")
        writer = objects.ObjectWriter()
        try:
            writer.save(data, path)
        except BaseException:
            shutil.rmtree(folder)
            raise
        notes = tuple(writer.notes)
        source = cls(
            path, "the data", label_column, batched=writer.batched, notes=notes, camera=camera
        )
        weakref.finalize(source.lease, shutil.rmtree, folder, ignore_errors=True)
        return source

    def files(self) -> list[Path]:
        """Every file that is read for its samples, or for how they are split."""
        kind, paths = self.contents()
        return paths + split_lists(self.path) if kind is DataKind.SOUNDS else paths

    def digest(self) -> str:
        """A digest of its files' names and contents, which is the same wherever they are."""
        return sources.digest(self.path, self.files())

    def contents(self) -> tuple[DataKind, list[Path]]:
        """What kind of data it is, and the files that hold that.

        A folder may also have notes, plots and lists of labels, so its commonest kind counts.
        """
        suffix = self.path.suffix.lower()
        if not self.path.is_dir():
            if suffix in _ARRAYS:
                return DataKind.ARRAYS, [self.path]
            return DataKind.TABLES if suffix in _TABLES else DataKind.SOUNDS, [self.path]

        paths = files_in(self.path, (*images.SUFFIXES, *wav.SUFFIXES, *_TABLES))

        def ending_in(suffixes: Collection[str]) -> list[Path]:
            return [path for path in paths if path.suffix.lower() in suffixes]

        pictures = ending_in(images.SUFFIXES)
        sounds = ending_in(wav.SUFFIXES)
        tables = ending_in((".csv", ".tsv"))
        if sounds and len(sounds) >= len(pictures):
            return DataKind.SOUNDS, sounds
        if len(tables) > len(pictures):
            return DataKind.TABLES, tables
        if pictures or not paths:
            return DataKind.IMAGES, pictures
        return DataKind.TABLES, paths

    def read(
        self,
        shapes: Shapes,
        headings: Sequence[str] = (),
        *,
        stateful: bool = False,
        optional: Collection[str] = (),
        layouts: Layouts | None = None,
        window: WindowRequest = NO_WINDOWS,
    ) -> Dataset:
        """The samples for a model whose inputs have these `shapes`.

        A table that has these `headings`, in any order, is read in theirs. For a `stateful` model
        an array may have an axis of recordings. The data holds either all of the `optional` inputs
        or none of them, and then the result has no columns for them. Inputs that have `layouts`
        may be given in the original model's layout. Sound and logs are cut as `window` asks.
        """
        required = {port: shape for port, shape in shapes.items() if port not in optional}
        if self.camera:
            # The camera's own layout is the only one, so `layouts` has no say.
            read = partial(self._read, headings=headings, stateful=stateful, layouts={})
            return frames.read_through(self.camera, required, read)
        with self._reading():
            windows = self._cut(required, headings, stateful, window)
        if windows is not None:
            return windows
        if window.is_made:
            dataset = self._read(required, headings, stateful, layouts or {})
            return logs.as_windows(dataset, only_input(required)[1], window, stateful=stateful)
        try:
            return self._read(shapes, headings, stateful, layouts or {})
        except InputError as with_all:
            if len(required) in (0, len(shapes)):
                raise
            try:
                return self._read(required, headings, stateful, layouts or {})
            except InputError as error:
                evidence = [*error.evidence, f"read with the state's inputs: {with_all.message}"]
                raise InputError(error.message, evidence=evidence, hint=error.hint) from error

    def with_own_channels(self, request: WindowRequest) -> WindowRequest:
        """A front end that is new to a model gets as many channels as its log has."""
        if request.features and request.recorded is None and self.contents()[0] is DataKind.TABLES:
            return replace(request, channels=self.channels())
        return request

    def sound(
        self, front_end: FrontEnd, port: str = "sound", headings: Sequence[str] = ()
    ) -> Recordings:
        """Its whole recordings, as PCM at the front end's rate. `port` names the model's input."""
        kind, paths = self.contents()
        if kind is DataKind.SOUNDS:
            if front_end.channels > 1:
                raise InputError(
                    f"{self.name} is sound, and the model takes {front_end.channels} channels of "
                    "a sensor",
                    hint="Give CSV logs with a column for each.",
                )
            classes = FileClasses()
            if self.path.is_dir():
                classes = sound_classes(self.path, self.name, paths, self.label_column)
            return wav.read_wavs(self.path, paths, self.name, classes, front_end.sample_rate)
        if kind is DataKind.TABLES:
            return logs.as_pcm(self.readings(front_end.channels, headings), front_end)
        if kind is DataKind.IMAGES:
            raise InputError(f"{self.name} has no WAV files, and the model takes sound")
        inputs, targets, notes = self.arrays({port: ()})
        _, array = inputs[port]
        if self.batched and array.ndim > 2 + len(front_end.sample_shape) and array.shape[2] > 1:
            array = array.reshape(-1, *array.shape[2:])
            targets = None if targets is None else targets.reshape(-1, *targets.shape[2:])
        found = wav.pcm_recordings(array, targets, self.path, self.name, front_end)
        return replace(found, notes=tuple(notes))

    def readings(self, channels: int, headings: Sequence[str] = ()) -> Recordings:
        """Its whole recordings, if it is a log or a folder of logs."""
        with self._reading():
            return self._log_files().read(channels, headings)

    def channels(self) -> int:
        """How many values a reading has, if it is a log or a folder of logs."""
        with self._reading():
            return self._log_files().channels()

    def _log_files(self) -> logs.LogFiles:
        kind, paths = self.contents()
        if kind is not DataKind.TABLES:
            raise InputError(
                f"{self.name} is no sensor log", hint="Give CSV files with a line for each reading."
            )
        return logs.LogFiles(self.path, self.name, paths, self.label_column, self.ignore_column)

    def arrays(self, shapes: Shapes) -> Arrays:
        """The arrays of an `.npy` or `.npz` file. Only the names of the inputs matter."""
        with self._reading():
            if self.path.suffix.lower() == ".npy":
                return read_npy(self.path, self.name, shapes)
            found = read_npz(self.path, self.name, shapes, self.label_column)
        return found._replace(notes=(*found.notes, *self.notes))

    def _cut(
        self, shapes: Shapes, headings: Sequence[str], stateful: bool, request: WindowRequest
    ) -> Dataset | None:
        """The windows of sound or of a log, or None for data whose samples are whole already."""
        kind, _ = self.contents()
        if request.is_for_sound:
            port, shape = only_input(shapes)
            window = self.with_own_channels(request).for_sound(shape, stateful=stateful)
            assert window.front_end
            found = self.sound(window.front_end, port, headings)
            # A log of vibration may change its label, as any log may.
            if kind is DataKind.TABLES:
                found = replace(found, items=logs.by_label(found))
            return clips.cut_sound(found, port, shape, window, stateful=stateful)
        if kind is DataKind.SOUNDS:
            raise InputError(
                f"{self.name} is sound, and the model has no front end to make features of it",
                hint=f"Name the one that it knows: --features {'|'.join(FRONT_END_KINDS)}.",
            )
        if kind is not DataKind.TABLES or (len(shapes) > 1 and not self.path.is_dir()):
            return None
        port, shape = only_input(shapes)
        return logs.read_log(self._log_files(), port, shape, headings, request, stateful=stateful)

    def _read(
        self, shapes: Shapes, headings: Sequence[str], stateful: bool, layouts: Layouts
    ) -> Dataset:
        path = self.path
        name = self.name
        with self._reading():
            if path.is_dir():
                return images.read_images(
                    path, name, shapes, self.label_column, resize=self.resize, camera=self.camera
                )
            if path.suffix.lower() in _TABLES:
                return table.read_table(
                    path, name, shapes, self.label_column, self.ignore_column, headings, layouts
                )
        inputs, targets, notes = self.arrays(shapes)
        dataset = arrange(
            name, shapes, inputs, targets, batched=self.batched, stateful=stateful, layouts=layouts
        )
        return dataset.with_note(*notes)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from error


def only_input(shapes: Shapes) -> tuple[str, tuple[int, ...]]:
    """The name and the shape of the input that a stream fills."""
    if len(shapes) != 1:
        raise InputError(
            "sound or a log fills one input, and the model has several that take samples",
            evidence=[f"it takes: {', '.join(shapes)}"],
            hint="Give an .npz file with an array for each, and no --features or --stride.",
        )
    return next(iter(shapes.items()))
