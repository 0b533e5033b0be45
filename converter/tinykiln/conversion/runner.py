"""Runs a conversion in a process of its own, once for each model, data and set of tools.

TensorFlow takes seconds to import, prints pages, and on some models aborts the process.
"""

import hashlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import metadata, util
from os import PathLike
from pathlib import Path

import msgspec
from filelock import FileLock

from tinykiln import progress
from tinykiln.cache import cache_directory
from tinykiln.conversion import sources
from tinykiln.conversion.inputs import InputOptions
from tinykiln.conversion.job import Conversion, Job, ModelFile
from tinykiln.conversion.options import ConvertOptions
from tinykiln.conversion.samples import DataSource
from tinykiln.errors import TinykilnError, ToolError
from tinykiln.files import write_file

_TOOLS = ("tensorflow", "keras", "tf-keras", "tensorflow-model-optimization", "numpy", "pillow")
_STAGES = ("conversion",)
_WORKER = ("-P", "-m", "tinykiln.conversion.keras")


def quantize(
    model: str | PathLike[str] | sources.KerasModel,
    data: DataSource,
    eval_data: DataSource | None,
    options: ConvertOptions,
) -> Conversion:
    """The result does not depend on the accuracy limits, which are the caller's to enforce."""
    inputs = InputOptions.of(options)
    script = None if options.custom_layers is None else Path(options.custom_layers).absolute()
    with tempfile.TemporaryDirectory(prefix="tinykiln-") as scratch:
        if isinstance(model, str | PathLike):
            path = Path(model).absolute()
            file = ModelFile(path, str(model), options.trust_code or script is not None, script)
            identity = sources.digest(path, sources.model_files(path))
        else:
            path, namespace, identity = sources.save(model, Path(scratch))
            file = ModelFile(path, model.name, True, script, namespace)
        job = Job(file, data, eval_data, inputs)
        entry = cache_directory("conversions") / _key(job, identity)
        # A second run waits for the first, so that both get the same bytes.
        with progress.task(f"Quantizing {file.name}"), FileLock(entry.with_suffix(".lock")):
            if conversion := _recall(entry):
                return conversion
            conversion = run(job, Path(scratch))
            packed = msgspec.msgpack.encode(conversion)
            write_file(entry, hashlib.sha256(packed).digest() + packed)
            return conversion


def _key(job: Job, identity: str) -> str:
    package = Path(__file__).parents[1]
    code = sorted(path for stage in _STAGES for path in (package / stage).rglob("*.py"))
    script = job.model.script
    facts = [
        identity,
        job.model.trusted,
        script and sources.digest(script, [script]),
        job.inputs,
        sources.digest(package, code),
        [_version(tool) for tool in _TOOLS],
        *(
            (sources.digest(data.path, data.files()), data.label_column, data.resize, data.batched)
            for data in (job.data, job.eval_data)
            if data
        ),
    ]
    return hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()


def _version(tool: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(tool)
    return None


def _recall(entry: Path) -> Conversion | None:
    with suppress(OSError):
        stored = entry.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return msgspec.msgpack.decode(stored[32:], type=Conversion)
    return None


def run(job: Job, scratch: Path) -> Conversion:
    if util.find_spec("tensorflow") is None:
        raise ToolError(
            f"converting {job.model.name} needs TensorFlow, which is not installed",
            hint="Install it with: pip install 'tinykiln[keras]'",
        )
    answer, log = scratch / "answer.pickle", scratch / "log.txt"
    environment = os.environ | {
        "CUDA_VISIBLE_DEVICES": "-1",
        "KERAS_BACKEND": "tensorflow",
        "PYTHONHASHSEED": "0",
        # oneDNN's results vary with the processor, and with them the report.
        "TF_ENABLE_ONEDNN_OPTS": "0",
        "TF_USE_LEGACY_KERAS": "0",
        "TMPDIR": str(scratch),
    }
    if job.model.namespace:
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    with log.open("wb") as noise:
        status = subprocess.run(
            [sys.executable, *_WORKER, answer],
            input=pickle.dumps(job),
            stdout=noise,
            stderr=noise,
            env=environment,
        ).returncode
    if status or not answer.exists():
        raise _crash(job.model.name, status, log.read_text(errors="replace"))
    result: Conversion | TinykilnError = pickle.loads(answer.read_bytes())
    if isinstance(result, TinykilnError):
        raise result
    return result


def _crash(name: str, status: int, log: str) -> TinykilnError:
    cause = (signal.strsignal(-status) if status < 0 else None) or f"exit status {status}"
    lines = [line.strip()[:200] for line in log.splitlines() if line.strip()]
    return ToolError(
        f"TensorFlow crashed while converting {name}: {cause}",
        evidence=lines[-3:],
        hint="It may have run out of memory."
        if status == -9
        else "Replace the layer that it names, if any, or save the model again with this Keras.",
    )
