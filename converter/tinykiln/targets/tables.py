"""TOML files that people write: reading one, and saying what is wrong with it."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, inspect

from tinykiln.errors import InputError

_MAX_FILE_BYTES = 1 << 18
#: How msgspec reports a key that a schema lacks.
_UNKNOWN_KEY = re.compile(
    r"Object contains unknown field `(?P<key>.*?)`(?: - at `\$(?P<path>.*)`)?", re.DOTALL
)
#: How it reports text that fails a pattern, which would tell a user nothing.
_WRONG_FORM = re.compile(r"Expected `str` matching regex '.*'(?= - at )")
#: The keys that choose which other keys a table has. A table that changes one inherits nothing.
_TAGS = ("family", "tool", "kind")

Tables = dict[str, Any]
Positive = Annotated[int, Meta(gt=0)]
Word = Annotated[str, Meta(pattern=r"^\w[\w-]*\Z")]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """A TOML table whose keys are all known."""


def read_toml(path: Path, kind: str, hint: str) -> Tables:
    """Reads a file. `kind` is a word such as `board`, and `hint` says how to write such a file."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {_MAX_FILE_BYTES:,} bytes")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the {kind} file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"the {kind} file {path} is not UTF-8, as TOML must be") from error
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"the {kind} file {path} is not valid", evidence=[str(error)], hint=hint
        ) from error


def merged(parent: Tables, own: Tables) -> Tables:
    """The tables of `own`, with those of `parent` supplying the keys that they leave out."""
    for tag in _TAGS:
        if tag in own and own[tag] != parent.get(tag):
            return own
    result = parent | own
    for key in parent.keys() & own.keys():
        if isinstance(parent[key], dict) and isinstance(own[key], dict):
            result[key] = merged(parent[key], own[key])
        elif key == "protected" and isinstance(own[key], list):
            # Protecting one more range must not expose the parent's bootloader.
            result[key] = parent[key] + own[key]
    return result


def explain(error: Exception, schema: Any, within: str = "") -> str:
    """Says why some tables are not a `schema`. For an unknown key, it suggests the nearest one.

    `within` is the name of the table that was read, if that was not the whole file.
    """
    unknown = _UNKNOWN_KEY.fullmatch(str(error))
    if unknown is None:
        cause = _WRONG_FORM.sub("the text is empty or not of the right form", str(error))
        if not within:
            return cause.replace("`$.", "`")
        if "`$." not in cause:
            return f"{cause} - at `{within}`"
        return cause.replace("`$.", f"`{within}.")

    path = re.findall(r"\.(\w+)", unknown["path"] or "")
    known = list(_keys(inspect.type_info(schema), path))
    if within:
        path.insert(0, within)
    return unknown_key(unknown["key"], known, ".".join(path))


def unknown_key(key: str, known: Sequence[str], table: str = "") -> str:
    """Names a key that a table cannot have, and the nearest one that it can."""
    explanation = f"unknown key `{key}`"
    if table:
        explanation += f" in [{table}]"
    if guesses := difflib.get_close_matches(key.lower(), known, n=1):
        explanation += f": did you mean `{guesses[0]}`?"
    return explanation


def _keys(schema: inspect.Type, path: Sequence[str]) -> Iterator[str]:
    """The keys that a file may give in the table at `path`."""
    if isinstance(schema, inspect.UnionType):
        for choice in schema.types:
            yield from _keys(choice, path)
    elif isinstance(schema, inspect.CollectionType):
        yield from _keys(schema.item_type, path)
    elif isinstance(schema, inspect.StructType):
        for field in schema.fields:
            if not path:
                yield field.name
            elif field.name == path[0]:
                yield from _keys(field.type, path[1:])
