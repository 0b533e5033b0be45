"""What tinykiln keeps with a Keras model: whether it is trained, and with what preprocessing.

The preprocessing is an extra member of a `.keras` archive, and an attribute of a model in memory.
Keras ignores both, so the model itself still takes preprocessed values.
"""

import zipfile
import zlib
from contextlib import suppress
from os import PathLike
from typing import Any

import msgspec

from tinykiln.conversion.samples import Preprocessing
from tinykiln.errors import InputError

#: The comment of the zip archive. Keras drops it when someone saves the model again.
TRAINED = b"tinykiln: trained"
UNTRAINED = b"tinykiln: untrained"

_MEMBER = "tinykiln.json"
_ATTRIBUTE = "_tinykiln_preprocessing"
_MOST_BYTES = 2**26


def mark(path: str | PathLike[str]) -> bytes:
    """`TRAINED` or `UNTRAINED`, if tinykiln wrote the file."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return archive.comment
    return b""


def remember(model: Any, step: Preprocessing) -> None:
    # As bytes, since Keras would search a container for weights.
    setattr(model, _ATTRIBUTE, msgspec.json.encode(step))


def store(model: Any, archive: zipfile.ZipFile) -> None:
    """Adds what a model remembers, if anything, to the archive that Keras saved it in."""
    if text := getattr(model, _ATTRIBUTE, None):
        archive.writestr(_MEMBER, text)


def recall(model: Any) -> Preprocessing | None:
    """For a path or a model in memory. None means that tinykiln did not train it."""
    try:
        is_path = isinstance(model, str | PathLike)
        text = _stored(model) if is_path else getattr(model, _ATTRIBUTE, None)
        if text is None:
            return None
        step = msgspec.json.decode(text, type=Preprocessing)
        if not step.is_usable:
            raise ValueError("its values are missing or out of range")
    except (ValueError, msgspec.DecodeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"the preprocessing that {model} records is corrupt",
            evidence=[str(error)],
            hint="Copy or train the model again.",
        ) from error
    return step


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
