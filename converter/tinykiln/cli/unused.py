"""Options that would have no effect beside the others that a command was given.

Such an option is refused if it is a flag. If it is a key of the project file it is meant for
another command, so it is left out.
"""

from collections.abc import Mapping
from typing import Any

#: The options that were given, by name.
Values = Mapping[str, Any]
#: For each option that would have no effect, the rest of a sentence that starts with its flag.
Unused = dict[str, str]


def nothing_unused(values: Values) -> Unused:
    return {}
