"""The TFLite schema's enumerations and option tables, as plain Python values."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import tflite


def _names(enumeration: type) -> Mapping[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


KINDS = _names(tflite.BuiltinOperator)
TYPES = _names(tflite.TensorType)
OPTION_TABLES = _names(tflite.BuiltinOptions)
#: Options that are given by name, not by number.
ENUMERATIONS = {
    "fused_activation_function": _names(tflite.ActivationFunctionType),
    "mode": _names(tflite.MirrorPadMode),
    "padding": _names(tflite.Padding),
    "weights_format": _names(tflite.FullyConnectedOptionsWeightsFormat),
}


def dtype_of(code: int) -> np.dtype[Any]:
    """Strings, resources and the like are `object`, which no operator accepts."""
    name = TYPES.get(code, "")
    numeric = re.fullmatch(r"BOOL|U?INT(8|16|32|64)|FLOAT(16|32|64)|COMPLEX\d+", name)
    return np.dtype(name.lower() if numeric else object)


@cache
def fields(table: str) -> Mapping[str, str]:
    """Each field of an option table, by its name in the schema, with its accessor's name."""
    members = vars(getattr(tflite, table))
    return {
        re.sub(r"(?<=.)([A-Z])", r"_\1", name).lower(): name
        for name in members
        if not re.search(r"^(_|Init$|GetRootAs)|(Identifier|AsNumpy|Length|IsNone)$", name)
    }


def options_of(operator: Any) -> Mapping[str, Any]:
    """An operator's options. Vectors are arrays, and strings are bytes."""
    table, position = OPTION_TABLES.get(operator.BuiltinOptionsType()), operator.BuiltinOptions()
    if position is None or table is None or not hasattr(tflite, table):
        return {}
    view = getattr(tflite, table)()
    view.Init(position.Bytes, position.Pos)
    options = {}
    for field, accessor in fields(table).items():
        value = (getattr(view, f"{accessor}AsNumpy", None) or getattr(view, accessor))()
        options[field] = ENUMERATIONS[field].get(value, value) if field in ENUMERATIONS else value
    return options
