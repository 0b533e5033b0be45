"""The preprocessing that a Keras model was trained with, kept with the model.

It is an extra member of a `.keras` archive, and an attribute of a model in memory. Keras ignores
both, so the model itself still takes preprocessed values.
"""

import zipfile
import zlib
from os import PathLike
from typing import Any

import msgspec

from tinykiln.conversion.samples import Preprocessing
from tinykiln.errors import InputError

_MEMBER = "tinykiln.json"
_ATTRIBUTE = "_tinykiln_preprocessing"
_MOST_BYTES = 2**26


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
