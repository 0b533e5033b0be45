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
_UNKNOWN = re.compile(r"Object contains unknown field `(.*?)`(?: - at `\$(.*)`)?", re.DOTALL)

Positive = Annotated[int, Meta(gt=0)]
Word = Annotated[str, Meta(pattern=r"^\w[\w-]*\Z")]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """A TOML table whose keys are all known."""


def read_toml(path: Path, kind: str, hint: str) -> dict[str, Any]:
    """`kind` is a word such as `board`, and `hint` says how such a file is written."""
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


def explain(error: Exception, schema: type) -> str:
    """Why some tables are not a `schema`. For a key that it lacks, this suggests the nearest."""
    if not (unknown := _UNKNOWN.fullmatch(str(error))):
        return str(error).replace("`$.", "`")
    tables = re.findall(r"\.(\w+)", unknown[2] or "")
    known = list(_keys(inspect.type_info(schema), tables))
    guess = difflib.get_close_matches(unknown[1].lower(), known, n=1)
    where = f" in [{'.'.join(tables)}]" if tables else ""
    return f"unknown key `{unknown[1]}`{where}" + (f": did you mean `{guess[0]}`?" if guess else "")


def _keys(schema: inspect.Type, tables: Sequence[str]) -> Iterator[str]:
    if isinstance(schema, inspect.UnionType):
        for choice in schema.types:
            yield from _keys(choice, tables)
    elif isinstance(schema, inspect.CollectionType):
        yield from _keys(schema.item_type, tables)
    elif isinstance(schema, inspect.StructType):
        for field in schema.fields:
            if not tables:
                yield field.name
            elif field.name == tables[0]:
                yield from _keys(field.type, tables[1:])
