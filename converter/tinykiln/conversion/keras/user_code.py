"""Runs the user's own code, which custom layers and Lambda layers need in order to load."""

import builtins
import inspect
import pickle
import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tinykiln.conversion.job import ModelFile


def namespace(file: ModelFile, keras: Any) -> dict[str, Any]:
    """Returns the user's classes and functions by name. Nothing runs unless the file is trusted."""
    if not file.trusted:
        return {}
    names: dict[str, Any] = {}
    if file.namespace:
        names |= pickle.loads(file.namespace)
    if file.script:
        names |= _run_script(file.script)
    names = {name: value for name, value in names.items() if not name.startswith("__")}

    # A Lambda is saved without its module's globals, and so looks for them among the builtins.
    ops = getattr(keras, "ops", None)
    usual = {"tf": tf, "np": np, "keras": keras, "K": keras.backend, "ops": ops}
    for name, value in (usual | names).items():
        vars(builtins).setdefault(name, value)
    return _callables(names)


def _run_script(script: Path) -> dict[str, Any]:
    """Runs a file so that it can import its neighbours and its package. Returns what it defines."""
    root = script.parent
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    # The folders stay on the path, since a layer may import something when it is first called.
    sys.path[:0] = [str(root), str(script.parent)]
    module_name = ".".join(script.relative_to(root).with_suffix("").parts)
    try:
        names = runpy.run_path(str(script), run_name=module_name)
    except SystemExit as error:
        raise RuntimeError(
            f'{script.name} exits as it is imported; put its work under `if __name__ == "__main__"`'
        ) from error

    # A layer may be defined in a neighbour that the file imports as a whole.
    from_neighbours: dict[str, Any] = {}
    for module in filter(inspect.ismodule, names.values()):
        file = Path(vars(module).get("__file__") or "")
        if file.is_relative_to(root) and "site-packages" not in file.relative_to(root).parts:
            from_neighbours |= _callables(vars(module))
    return from_neighbours | names


def _callables(names: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in names.items() if callable(value)}
