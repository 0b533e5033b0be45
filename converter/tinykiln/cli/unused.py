"""Options that would have no effect beside the others that a command was given.

Such an option is refused if it is a flag. If it is a key of the project file it is meant for
another command, so it is left out.
"""

from collections.abc import Callable, Mapping
from typing import Any

from tinykiln.conversion.options import ConvertOptions
from tinykiln.options import Heading, declared_by

#: The options that were given, by name.
Values = Mapping[str, Any]
#: For each option that would have no effect, the rest of a sentence that starts with its flag.
Unused = dict[str, str]


def nothing_unused(values: Values) -> Unused:
    return {}


def names_under(heading: Heading, owner: Callable[..., object]) -> list[str]:
    """The options of a dataclass or a function that `--help` shows under one heading."""
    return [name for name, each in declared_by(owner).items() if each.option.heading is heading]


def is_quantized(values: Values) -> bool:
    """Whether there is a model, and it needs no converting."""
    from tinykiln.conversion.sources import importer_for

    return "model" in values and importer_for(values["model"]) is None


def _is_other_than_keras(values: Values) -> bool:
    """Whether there is a model, and it is of a format that has no custom layers."""
    from tinykiln.conversion.importers import KERAS
    from tinykiln.conversion.sources import importer_for

    return "model" in values and importer_for(values["model"]) is not KERAS


def unused_by_any_command(values: Values) -> Unused:
    unused = {}
    if not values.keys() & {"data", "eval_data", "recordings"}:
        for name in names_under(Heading.DATA, ConvertOptions):
            unused[name] = "says how samples are read, so it goes with --data"
    if "custom_layers" in values and _is_other_than_keras(values):
        unused["custom_layers"] = "is for a Keras model, and this is not one"
    if values.get("engine") == "aot":
        unused["tflm"] = "is for the tflm engine, and the engine is aot"
    if "no_project" in values:
        unused["project"] = "cannot go with --no-project"
    return unused
