"""How an option is declared once for the API, the command line and `tinykiln.toml`.

An option is a field of a dataclass, or a parameter of a command, that is annotated with `Option`:

    keep_input: Annotated[bool, Option(Heading.CODE, Switch(), "Leave the inputs intact.")] = False

That makes the keyword `keep_input=`, the flag `--keep-input` with its line of help and, if the
dataclass is part of `Project`, the key `keep_input`. `--help` imports every module that declares
options, so those modules must not import NumPy.
"""

from tinykiln.options.declaration import (
    Declared,
    Heading,
    Option,
    call_with,
    declared_by,
    flag_of,
)
from tinykiln.options.kinds import (
    BoardList,
    Cycles,
    FilePath,
    InputNumbers,
    Integer,
    Number,
    NumberList,
    OneOf,
    Pairs,
    Quantity,
    SizeText,
    Switch,
    Text,
    ValueKind,
    Words,
)

__all__ = [
    "BoardList",
    "Cycles",
    "Declared",
    "FilePath",
    "Heading",
    "InputNumbers",
    "Integer",
    "Number",
    "NumberList",
    "OneOf",
    "Option",
    "Pairs",
    "Quantity",
    "SizeText",
    "Switch",
    "Text",
    "ValueKind",
    "Words",
    "call_with",
    "declared_by",
    "flag_of",
]
