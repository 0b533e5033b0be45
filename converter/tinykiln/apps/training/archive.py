"""Writing `.keras` files, marked so that no one else's model is ever replaced."""

import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from tinykiln.conversion import training_record
from tinykiln.conversion.training_record import TRAINED, UNTRAINED
from tinykiln.errors import InputError
from tinykiln.files import write_file


def claim(path: Path, *, trained: bool) -> None:
    """Refuses a path that is not ours to write. An untrained model never replaces a trained one."""
    if path.suffix != ".keras":
        raise InputError(f"the name of the model to write must end in .keras, unlike {path}")
    if not os.path.lexists(path):
        return
    mark = training_record.mark(path)
    if mark != UNTRAINED and not (trained and mark == TRAINED):
        what = "holds a trained model" if mark == TRAINED else "is not a model that tinykiln wrote"
        raise InputError(
            f"{path} exists, and {what}", hint="Move it away, or choose another name for -o."
        )


def save(model: Any, path: Path, *, trained: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="tinykiln-") as folder:
        draft = Path(folder, "model.keras")
        model.save(draft)
        with zipfile.ZipFile(draft, "a") as archive:
            training_record.store(model, archive)
            archive.comment = TRAINED if trained else UNTRAINED
        write_file(path, draft.read_bytes())
