"""Keras and TensorFlow, imported without the notices that they print as they start."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import util
from pathlib import Path

from tinykiln.conversion import installation

__all__ = ["keras", "tf"]

_STDERR = 2


@contextmanager
def _without_stderr() -> Iterator[None]:
    """TensorFlow's libraries write to it as they load, before any level of logging applies.

    Turning oneDNN off would stop its notice too, but can make training three times slower.
    """
    sys.stderr.flush()
    original = os.dup(_STDERR)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        yield
    finally:
        os.dup2(original, _STDERR)
        os.close(original)


if util.find_spec("tensorflow") is None:
    raise installation.missing("TensorFlow", "building and training models")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("KERAS_BACKEND", "tensorflow")

with _without_stderr():
    tf = installation.require("tensorflow")
    keras = installation.require("keras")
