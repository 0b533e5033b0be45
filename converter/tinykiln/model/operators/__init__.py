"""Each TFLite operator: what it accepts, its NumPy reference, and its lowering to layers."""

import importlib
import pkgutil

from tinykiln.model.operators.base import tflite_of, traits_of
from tinykiln.model.operators.program import Program, check, lower, problems

__all__ = ["Program", "check", "lower", "problems", "tflite_of", "traits_of"]

# Operators register themselves, so that a new one is one new file.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
