"""Where samples come from, before the model's shapes are known."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

from tinykiln.conversion.samples import arrays, images, objects, table
from tinykiln.conversion.samples.dataset import Dataset, Shapes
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
    resize: bool = False
    batched: bool = False

    @classmethod
    def of(cls, data: DataLike, *, label_column: str | None = None, resize: bool = False) -> Self:
        if not isinstance(data, str | PathLike):
            folder = tempfile.mkdtemp(prefix="tinykiln-")
            try:
                path = Path(folder, "samples.npz")
                source = cls(path, "the data", batched=objects.save(data, path))
            except BaseException:
                shutil.rmtree(folder)
                raise
            weakref.finalize(source, shutil.rmtree, folder, ignore_errors=True)
            return source
        path = Path(data)
        if not path.exists():
            raise InputError(f"cannot read {path}: no such file or folder")
        if not path.is_dir() and path.suffix.lower() not in (".npy", ".npz", *_TABLES):
            raise InputError(
                f"{path} is not a kind of data that tinykiln reads",
                hint="Give an .npy, .npz or .csv file, or a folder of images.",
            )
        return cls(path.absolute(), str(path), label_column, resize)

    def files(self) -> list[Path]:
        return images.image_files(self.path) if self.path.is_dir() else [self.path]

    def read(self, shapes: Shapes, headings: Sequence[str] = ()) -> Dataset:
        """A table that has these `headings`, in any order, is read in theirs."""
        suffix = self.path.suffix.lower()
        try:
            if self.path.is_dir():
                return images.read_images(self.path, self.name, shapes, resize=self.resize)
            if suffix in _TABLES:
                return table.read_table(self.path, self.name, shapes, self.label_column, headings)
            if suffix == ".npy":
                return arrays.read_npy(self.path, self.name, shapes)
            return arrays.read_npz(self.path, self.name, shapes, batched=self.batched)
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from error
