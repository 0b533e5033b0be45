"""Imports the packages that an importer needs, and blames the installation when one fails."""

import platform
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module, metadata, util
from typing import Any

from tinykiln import computer
from tinykiln.conversion.importers import KERAS, Importer
from tinykiln.errors import ToolError

#: The packages whose versions have to suit each other.
_PACKAGES = (
    "tensorflow",
    "keras",
    "tf-keras",
    "ai-edge-litert",
    "onnx",
    "onnxruntime",
    "numpy",
    "protobuf",
)


def require(module: str, importer: Importer = KERAS) -> Any:
    """Imports a module of the importer's extra. A failure is a `ToolError`."""
    try:
        return import_module(module)
    except Exception as error:
        package = module.partition(".")[0]
        if util.find_spec(package) is None:
            raise missing(package, "this model", importer) from error
        lines = f"{type(error).__name__}: {error}".strip().splitlines()
        evidence = [line[:200] for line in lines if line.strip()][:4]
        raise broken(package, evidence, importer) from error


def missing(package: str, purpose: str, importer: Importer = KERAS) -> ToolError:
    if reason := computer.why_unpublished(importer.runtime, computer.python_version()):
        return ToolError(f"{purpose} needs {package}. {reason}", hint=computer.without_runtimes())
    return ToolError(
        f"{purpose} needs {package}, which is not installed",
        hint=f"Run: {_command_to_install(importer)}",
    )


def broken(package: str, evidence: Iterable[str], importer: Importer) -> ToolError:
    versions = [f"Python {platform.python_version()}"]
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return ToolError(
        f"the installation is broken: {package} fails to import",
        evidence=[*evidence, f"installed: {', '.join(versions)}"],
        hint="Delete .venv and run make again. "
        "Or, for the tested versions, run this in the folder of tinykiln: "
        f'pip install -c constraints.txt ".[{importer.extra}]"',
    )


def _command_to_install(importer: Importer) -> str:
    """pip adds an extra to the tinykiln that is installed, wherever that came from."""
    return shlex.join([sys.executable, "-m", "pip", "install", f"tinykiln[{importer.extra}]"])
