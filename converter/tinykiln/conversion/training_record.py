"""What tinykiln keeps with a Keras model: whether it is trained, and on what kind of input.

The record is an extra member of a `.keras` archive, and an attribute of a model in memory.
Keras ignores both, so the model itself still takes preprocessed values.
"""

import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from typing import Any

import msgspec

from tinykiln.conversion.samples import Camera, Preprocessing, Windowing
from tinykiln.errors import InputError

#: The comment of the zip archive. Keras drops it when someone saves the model again.
TRAINED = b"tinykiln: trained"
UNTRAINED = b"tinykiln: untrained"

_MEMBER = "tinykiln.json"
_ATTRIBUTE = "_tinykiln_record"
_MOST_BYTES = 2**26


@dataclass(frozen=True)
class TrainingRecord:
    preprocessing: Preprocessing
    #: If it was trained on a table, the headings of a sample's values in order.
    headings: tuple[str, ...] = ()
    #: If it was trained on sound or on a log, how its input was filled from that.
    window: Windowing | None = None
    classes: tuple[str, ...] = ()
    #: If it was trained on what a camera would give, that camera.
    camera: Camera | None = None


def mark(path: str | PathLike[str]) -> bytes:
    """`TRAINED` or `UNTRAINED`, if tinykiln wrote the file."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.comment
    return b""


def remember(model: Any, record: TrainingRecord) -> None:
    # As bytes, since Keras would search a container for weights.
    setattr(model, _ATTRIBUTE, msgspec.json.encode(record))


def store(model: Any, archive: zipfile.ZipFile) -> None:
    """Adds what a model remembers, if anything, to the archive that Keras saved it in."""
    if text := getattr(model, _ATTRIBUTE, None):
        archive.writestr(_MEMBER, text)


def recall(model: Any) -> TrainingRecord | None:
    """For a path or a model in memory. None means that tinykiln did not train it."""
    try:
        is_path = isinstance(model, str | PathLike)
        text = _stored(model) if is_path else getattr(model, _ATTRIBUTE, None)
        if text is None:
            return None
        record = msgspec.json.decode(text, type=TrainingRecord)
        if not record.preprocessing.is_usable:
            raise ValueError("its values are missing or out of range")
        if record.window and not record.window.fits(record.window.width):
            raise ValueError("its window is out of range")
    except (InputError, ValueError, msgspec.DecodeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"the preprocessing that {model} records is corrupt",
            evidence=[str(error)],
            hint="Copy or train the model again.",
        ) from error
    return record


def _stored(path: str | PathLike[str]) -> bytes | None:
    try:
        archive = zipfile.ZipFile(path)
    except (OSError, zipfile.BadZipFile):
        # It is another kind of model, or one that loading will report as damaged.
        return None
    with archive:
        if _MEMBER not in archive.namelist():
            return None
        with archive.open(_MEMBER) as member:
            return member.read(_MOST_BYTES)
