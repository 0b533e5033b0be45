"""Writing `.keras` files, marked so that no one else's model is ever replaced."""

import os
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from tinykiln.conversion import training_record
from tinykiln.errors import InputError
from tinykiln.files import write_file

#: The comment of the zip archive. Keras drops it when someone saves the model again.
_TRAINED, _UNTRAINED = b"tinykiln: trained", b"tinykiln: untrained"


def claim(path: Path, *, trained: bool) -> None:
    """Refuses a path that is not ours to write. An untrained model never replaces a trained one."""
    if path.suffix != ".keras":
        raise InputError(f"the name of the model to write must end in .keras, unlike {path}")
    if not os.path.lexists(path):
        return
    mark = b""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        mark = archive.comment
    if mark != _UNTRAINED and not (trained and mark == _TRAINED):
        what = "holds a trained model" if mark == _TRAINED else "is not a model that tinykiln wrote"
        raise InputError(
            f"{path} exists, and {what}", hint="Move it away, or choose another name for -o."
        )


def save(model: Any, path: Path, *, trained: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="tinykiln-") as folder:
        draft = Path(folder, "model.keras")
        model.save(draft)
        with zipfile.ZipFile(draft, "a") as archive:
            training_record.store(model, archive)
            archive.comment = _TRAINED if trained else _UNTRAINED
        write_file(path, draft.read_bytes())
