"""Keeps each conversion, so that it is done once, and `flash` and `validate` get one model.

An entry is found by a digest of everything that is known to affect the conversion before it runs.
It also lists the files that the conversion turned out to read, which must still be the same.
"""

import os
import platform
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from tinykiln.cache import Cache, cache_key
from tinykiln.conversion import dependencies, sources
from tinykiln.conversion.job import Conversion, Job
from tinykiln.conversion.samples import DataSource

_PACKAGE = Path(__file__).parents[1]
#: The environment variables that TensorFlow and Keras read begin with these.
_SETTINGS = ("TF_", "KERAS_", "XLA_")


@dataclass(frozen=True)
class _CachedConversion:
    dependencies: dependencies.Dependencies
    conversion: Conversion


def cached(job: Job, scratch: Path, convert: Callable[[Job, Path], Conversion]) -> Conversion:
    """Returns `convert(job, scratch)`, and calls it only if the cache has no valid result."""
    key = _key(job)
    cache = Cache("conversions")
    # A second run waits for the first, so that both get the same bytes.
    with FileLock(cache.directory / f"{key}.lock"):
        if stored := cache.read(key):
            entry = msgspec.msgpack.decode(stored, type=_CachedConversion)
            if dependencies.unchanged(entry.dependencies):
                return entry.conversion
        started = time.time()
        conversion = convert(job, scratch)
        named = conversion.other_files
        files_read = _other_files_read(job, scratch) | dependencies.of(named)
        conversion = replace(conversion, other_files=tuple(files_read))
        # A file that was replaced meanwhile, as a checkpoint is, may have been read either way.
        if _key(job) == key and not dependencies.written_since(started, named):
            entry = _CachedConversion(files_read, conversion)
            cache.write(key, msgspec.msgpack.encode(entry))
        return conversion


def _key(job: Job) -> str:
    model = job.model
    facts: dict[str, Any] = {
        "model": model.digest or sources.digest(model.path, sources.model_files(model.path)),
        "trusted": model.trusted,
        "job": {name: value for name, value in vars(job).items() if name != "model"},
        "software": software(),
    }
    for name, value in facts["job"].items():
        if isinstance(value, DataSource):
            # The content stands for the path, which is a new one each time for data in memory.
            facts["job"][name] = [value.digest(), ascii(replace(value, path=Path()))]
    if sources.format_of(model.path) == "onnx":
        # Its weights may be in files beside it, so a copy in another folder may be another model.
        facts["folder"] = model.path.parent
    if model.script:
        facts["script"] = [model.script, sources.digest(model.script, [model.script])]
    if model.trusted:
        # These decide which files the user's code finds, and it may read any of them itself.
        facts["surroundings"] = [Path.cwd(), ascii(sys.path), ascii(sorted(os.environ.items()))]
    return cache_key(facts)


def software() -> str:
    """A digest of tinykiln's source, of Python and its packages, and of TensorFlow's settings."""
    return cache_key(
        sources.digest(_PACKAGE, sorted(_PACKAGE.rglob("*.py"))),
        _installed_packages(),
        [sys.version, sys.platform, platform.machine()],
        {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)},
    )


def _installed_packages() -> list[str]:
    """Each package's name and version, tinykiln's included, which pip puts in a folder's name."""
    return sorted({info.name for folder in sys.path for info in Path(folder).glob("*.dist-info")})


def _other_files_read(job: Job, scratch: Path) -> dependencies.Dependencies:
    """The model and the data are left out, since the key covers them wherever they are."""
    data = [value for value in vars(job).values() if isinstance(value, DataSource)]
    given = sources.model_files(job.model.path) + [path for each in data for path in each.files()]
    found = dependencies.collect(scratch)
    for path in given:
        found.pop(bytes(path), None)
    return found
