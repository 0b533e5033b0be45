"""Where samples come from, before the model's shapes are known."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

from tinykiln.conversion.samples import arrays, images, objects, table
from tinykiln.conversion.samples.dataset import Dataset, Shapes
from tinykiln.conversion.samples.folders import files_in
from tinykiln.conversion.samples.layout import Layouts
from tinykiln.errors import InputError

#: A path, an array, (x, y), arrays by input name, or an iterable of samples or batches.
DataLike = str | PathLike[str] | Iterable[Any] | Callable[[], Iterable[Any]]

_TABLES = (".csv", ".tsv", ".txt")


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

    @classmethod
    def of(
        cls,
        data: DataLike,
        *,
        label_column: str | None = None,
        ignore_column: str | None = None,
        resize: bool = False,
    ) -> Self:
        if not isinstance(data, str | PathLike):
            return cls._of_objects(data, label_column)
        path = Path(data)
        if not path.exists():
            raise InputError(f"cannot read {path}: no such file or folder")
        if not path.is_dir() and path.suffix.lower() not in (".npy", ".npz", *_TABLES):
            raise InputError(
                f"{path} is not a kind of data that tinykiln reads",
                hint="Give an .npy, .npz or .csv file, or a folder of images.",
            )
        return cls(path.absolute(), str(path), label_column, ignore_column, resize)

    @classmethod
    def _of_objects(cls, data: Any, label_column: str | None) -> Self:
        folder = tempfile.mkdtemp(prefix="tinykiln-")
        path = Path(folder, "samples.npz")
        writer = objects.ObjectWriter()
        try:
            writer.save(data, path)
        except BaseException:
            shutil.rmtree(folder)
            raise
        notes = tuple(writer.notes)
        source = cls(path, "the data", label_column, batched=writer.batched, notes=notes)
        weakref.finalize(source, shutil.rmtree, folder, ignore_errors=True)
        return source

    def files(self) -> list[Path]:
        return files_in(self.path, images.SUFFIXES) if self.path.is_dir() else [self.path]

    def read(
        self,
        shapes: Shapes,
        headings: Sequence[str] = (),
        *,
        stateful: bool = False,
        optional: Collection[str] = (),
        layouts: Layouts | None = None,
    ) -> Dataset:
        """The samples for a model whose inputs have these `shapes`.

        A table that has these `headings`, in any order, is read in theirs. For a `stateful` model
        an array may have an axis of recordings. The data holds either all of the `optional` inputs
        or none of them, and then the result has no columns for them. Inputs that have `layouts`
        may be given in the original model's layout.
        """
        required = {port: shape for port, shape in shapes.items() if port not in optional}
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

    def _read(
        self, shapes: Shapes, headings: Sequence[str], stateful: bool, layouts: Layouts
    ) -> Dataset:
        path = self.path
        name = self.name
        suffix = path.suffix.lower()
        try:
            if path.is_dir():
                return images.read_images(path, name, shapes, self.label_column, resize=self.resize)
            if suffix in _TABLES:
                return table.read_table(
                    path, name, shapes, self.label_column, self.ignore_column, headings, layouts
                )
            if suffix == ".npy":
                return arrays.read_npy(path, name, shapes, stateful=stateful, layouts=layouts)
            dataset = arrays.read_npz(
                path,
                name,
                shapes,
                self.label_column,
                batched=self.batched,
                stateful=stateful,
                layouts=layouts,
            )
            return dataset.with_note(*self.notes)
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror}") from error
