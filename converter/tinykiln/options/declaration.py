"""The declaration of an option, and finding the options that a dataclass or a function declares."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Annotated, Any, TypeVar, get_args, get_origin

from tinykiln.options.kinds import ValueKind

_Result = TypeVar("_Result")


class Heading(Enum):
    """The sections of `--help`, in the order that it shows them."""

    ARGUMENTS = "Arguments"
    TARGET = "Target"
    OUTPUT = "Output"
    NETWORK = "Network"
    TRAINING = "Training"
    SCORES = "Classifiers and autoencoders"
    QUEUES = "Status queues"
    DETECTOR = "Detectors"
    SWEEP = "Misses and false alarms"
    DEVICE = "Device"
    LIMITS = "Limits"
    BASELINE = "Baseline"
    CODE = "Generated code"
    DATA = "Data"
    STREAMS = "Sound and sensor logs"
    CONVERSION = "Conversion"
    ACCURACY = "Accuracy"
    GENERAL = "General"


@dataclass(frozen=True)
class Option:
    """What the command line and the project file need to know about one option."""

    heading: Heading
    kind: ValueKind
    help: str
    _: KW_ONLY
    #: Its spellings on the command line, where they are not simply its name with dashes.
    flags: tuple[str, ...] = ()
    #: Whether giving it lets code from the user's files run. A project file may then not hold it.
    runs_code: bool = False


@dataclass(frozen=True)
class Declared:
    """An option, with the name and the default of the field or parameter that declares it."""

    name: str
    option: Option
    default: object

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def is_positional(self) -> bool:
        return self.option.heading is Heading.ARGUMENTS

    @property
    def flags(self) -> tuple[str, ...]:
        return self.option.flags or (flag_of(self.name),)

    @property
    def label(self) -> str:
        """What a message calls it, such as `--max-ram` or `MODEL`."""
        return self.option.kind.metavar if self.is_positional else self.flags[-1]


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def declared_by(owner: Callable[..., object]) -> dict[str, Declared]:
    """The options of a function or a dataclass by name, with those of the dataclasses it takes."""
    found = {}
    for name, parameter in inspect.signature(owner).parameters.items():
        if option := _option_of(parameter):
            found[name] = Declared(name, option, parameter.default)
        elif dataclasses.is_dataclass(parameter.annotation):
            found.update(declared_by(_group_of(parameter)))
    return found


def call_with(
    owner: Callable[..., _Result], values: Mapping[str, object], **others: object
) -> _Result:
    """Calls a function or a dataclass with those of `values` that it declares as options.

    Each dataclass that it takes is made in the same way. `others` are passed on as they are.
    """
    arguments: dict[str, Any] = dict(others)
    for name, parameter in inspect.signature(owner).parameters.items():
        if _option_of(parameter) and name in values:
            arguments[name] = values[name]
        elif dataclasses.is_dataclass(parameter.annotation):
            arguments[name] = call_with(_group_of(parameter), values)
    return owner(**arguments)


def _option_of(parameter: inspect.Parameter) -> Option | None:
    if get_origin(parameter.annotation) is Annotated:
        for note in get_args(parameter.annotation):
            if isinstance(note, Option):
                return note
    return None


def _group_of(parameter: inspect.Parameter) -> type:
    group: type = parameter.annotation
    return group
