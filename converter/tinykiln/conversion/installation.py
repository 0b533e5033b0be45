"""Imports the packages that Keras models need, and blames the installation when one fails."""

import platform
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module, metadata, util
from typing import Any

from tinykiln import computer
from tinykiln.errors import ToolError

#: The packages whose versions have to suit each other.
_PACKAGES = ("tensorflow", "keras", "tf-keras", "numpy", "protobuf")
_INSTALL = 'in the folder of tinykiln, run: pip install -c constraints.txt ".[keras]"'


def require(module: str) -> Any:
    """Imports a module of the `keras` extra. A failure is a `ToolError`."""
    try:
        return import_module(module)
    except Exception as error:
        if util.find_spec(module) is None:
            raise missing(module, "this model") from error
        lines = f"{type(error).__name__}: {error}".strip().splitlines()
        raise broken(module, [line[:200] for line in lines if line.strip()][:4]) from error


def missing(package: str, purpose: str) -> ToolError:
    if reason := computer.why_no_tensorflow(computer.python_version()):
        return ToolError(f"{purpose} needs {package}. {reason}", hint=computer.without_tensorflow())
    return ToolError(
        f"{purpose} needs {package}, which is not installed",
        hint=f"To install tinykiln[keras], {_INSTALL}",
    )


def broken(package: str, evidence: Iterable[str]) -> ToolError:
    versions = [f"Python {platform.python_version()}"]
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return ToolError(
        f"the installation is broken: {package} fails to import",
        evidence=[*evidence, f"installed: {', '.join(versions)}"],
        hint=f"Delete .venv and run make again. Or, for the tested versions, {_INSTALL}",
    )
