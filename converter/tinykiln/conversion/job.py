"""What goes to the worker, and what comes back."""

from dataclasses import dataclass
from pathlib import Path

from tinykiln.conversion.accuracy import AccuracyReport
from tinykiln.conversion.inputs import InputOptions
from tinykiln.conversion.samples import DataSource


@dataclass(frozen=True)
class ModelFile:
    """A model on disk, and what may be run in order to load it."""

    path: Path
    #: What messages call it.
    name: str
    #: Whether code in the file may run.
    trusted: bool = False
    #: A Python file that defines its custom layers.
    script: Path | None = None
    #: For a model that was in memory, the pickled classes and globals that its layers need.
    namespace: bytes = b""
    #: For a model that was in memory, a digest of it. Its file has a date in it, and will not do.
    digest: str = ""


@dataclass(frozen=True)
class Job:
    """A conversion to be done. Every field is part of its key in the cache."""

    model: ModelFile
    data: DataSource
    eval_data: DataSource | None
    inputs: InputOptions
    #: The bytes that 4-bit weights are to save. With None, nearly all the weights get 4 bits.
    saving: int | None = 0


@dataclass(frozen=True)
class Conversion:
    """An int8 model, and what quantizing it cost."""

    tflite: bytes
    report: AccuracyReport
    #: The files that it read besides the model and the data, such as modules of custom layers
    #: or an ONNX model's external weights. Each is an absolute path.
    other_files: tuple[bytes, ...] = ()
