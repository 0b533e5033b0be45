"""The TFLite schema's enumerations and option tables, as plain Python values."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import tflite


def _names(enumeration: type) -> Mapping[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


VERSION = 3
#: Bytes 4 to 7 of every file.
IDENTIFIER = b"TFL3"
#: The index that stands for an optional input that is left out.
ABSENT = -1
#: The kind of a custom operator is this, followed by the operator's own name.
CUSTOM = "CUSTOM "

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
_NUMERIC_TYPE = re.compile(r"BOOL|U?INT(8|16|32|64)|FLOAT(16|32|64)|COMPLEX\d+")
#: The members of a generated table class that are not the accessors of its fields.
_NOT_A_FIELD = re.compile(r"^(_|Init$|GetRootAs)|(Identifier|AsNumpy|Length|IsNone)$")
#: The option tables that are not named after their operators.
_SHARED_TABLES = {
    "Pool2DOptions": ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"),
    "L2NormOptions": ("L2_NORMALIZATION",),
    "RandomOptions": ("MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"),
    "ReducerOptions": (
        "MEAN",
        "REDUCE_ALL",
        "REDUCE_ANY",
        "REDUCE_MAX",
        "REDUCE_MIN",
        "REDUCE_PROD",
        "SUM",
    ),
    "SequenceRNNOptions": ("UNIDIRECTIONAL_SEQUENCE_RNN",),
}


@cache
def dtype_of(name: str) -> np.dtype[Any]:
    """The NumPy type for one of the schema's. Strings, resources and the like are `object`."""
    return np.dtype(name.lower() if _NUMERIC_TYPE.fullmatch(name) else object)


def type_of(dtype: np.dtype[Any]) -> str:
    """The schema's name for a NumPy type."""
    return "RESOURCE" if dtype.hasobject else dtype.name.upper()


def code_of(kind: str) -> int:
    """The number of a built-in operator. One that is newer than the schema is `OPERATOR_123`."""
    if kind.startswith("OPERATOR_"):
        return int(kind.removeprefix("OPERATOR_"))
    return int(getattr(tflite.BuiltinOperator, kind))


@cache
def options_table(kind: str) -> str | None:
    """The name of the table that holds an operator's options, or None if it has none."""
    for table, kinds in _SHARED_TABLES.items():
        if kind in kinds:
            return table
    wanted = f"{kind.replace('_', '')}Options".lower()
    for table in OPTION_TABLES.values():
        if table.lower() == wanted and hasattr(tflite, table) and fields(table):
            return table
    return None


@cache
def fields(table: str) -> Mapping[str, str]:
    """Each field of an option table, by its name in the schema, with its accessor's name."""
    accessors = [name for name in vars(getattr(tflite, table)) if not _NOT_A_FIELD.search(name)]
    return {_snake_case(accessor): accessor for accessor in accessors}


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=.)([A-Z])", r"_\1", name).lower()


def options_of(operator: Any) -> Mapping[str, Any]:
    """An operator's options. Vectors are arrays, and strings are bytes."""
    table = OPTION_TABLES.get(operator.BuiltinOptionsType())
    position = operator.BuiltinOptions()
    if position is None or table is None or not hasattr(tflite, table):
        return {}
    view = getattr(tflite, table)()
    view.Init(position.Bytes, position.Pos)
    options = {}
    for field, accessor in fields(table).items():
        is_vector = hasattr(view, f"{accessor}AsNumpy")
        value = getattr(view, f"{accessor}AsNumpy" if is_vector else accessor)()
        if field in ENUMERATIONS:
            value = ENUMERATIONS[field].get(value, value)
        options[field] = value
    return options
