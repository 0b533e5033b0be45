"""The Jinja environment that every generated file goes through."""

import re
import sys
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from jinja2.bccache import Bucket

from tinykiln.cache import Cache, cache_key
from tinykiln.errors import ToolError

#: How many values `numbers` puts on a line, if they have up to 16 bits and if they have more.
_SHORT_NUMBERS_PER_LINE = 16
_LONG_NUMBERS_PER_LINE = 8
#: How many bytes `byte_strings` puts on a line.
_BYTES_PER_LINE = 64


def comment(text: object) -> str:
    """Makes users' text unable to end a C comment, splice a line or form a trigraph."""
    return re.sub(r"[^ -~]|[*\\?]", "_", str(text))


def c_string(text: str) -> str:
    """Writes users' text as a C string literal of its UTF-8 bytes, with no trigraph."""
    plain = re.sub(
        rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % ord(byte[0]), text.encode(errors="replace")
    )
    return f'"{plain.decode()}"'


def plus(number: int) -> str:
    """Returns what follows a C expression to add a number to it, which for 0 is nothing."""
    if number == 0:
        return ""
    return f" + {number}" if number > 0 else f" - {-number}"


def times(number: int) -> str:
    """Returns what follows a C expression to multiply it by a number, which for 1 is nothing."""
    return "" if number == 1 else f" * {number}"


def c_type(dtype: Any) -> str:
    """Returns the C type that holds one value of a NumPy type."""
    if dtype.kind == "f":
        return "float"
    if dtype.kind == "b":
        return "uint8_t"
    return f"{dtype.name}_t"


def numbers(values: Any) -> str:
    """Writes a NumPy array as the lines of a C initialiser."""
    items = list(map(str, values.tolist()))
    per_line = _LONG_NUMBERS_PER_LINE if values.itemsize > 2 else _SHORT_NUMBERS_PER_LINE
    lines = []
    for start in range(0, len(items), per_line):
        lines.append(f"    {', '.join(items[start : start + per_line])},")
    return "\n".join(lines)


def byte_strings(data: bytes) -> str:
    """Writes bytes as lines of C string literals, which compile ten times as fast as numbers."""
    lines = []
    for start in range(0, len(data), _BYTES_PER_LINE):
        escapes = data[start : start + _BYTES_PER_LINE].hex(" ").replace(" ", "\\x")
        lines.append(f'    "\\x{escapes}"')
    return "\n".join(lines)


class _CompiledTemplates(jinja2.BytecodeCache):
    """Keeps the Python code to which Jinja compiles each template."""

    def __init__(self) -> None:
        self._cache = Cache("templates")
        # The code depends on this file too, which has the environment's settings and the filters
        # that Jinja applies to constants while it compiles.
        this_file = files("tinykiln").joinpath("rendering.py").read_bytes()
        self._compiler = cache_key(sys.version, jinja2.__version__, this_file)

    def load_bytecode(self, bucket: Bucket) -> None:
        code = self._cache.read(self._key(bucket))
        if code is not None:
            bucket.bytecode_from_string(code)

    def dump_bytecode(self, bucket: Bucket) -> None:
        self._cache.write(self._key(bucket), bucket.bytecode_to_string())

    def _key(self, bucket: Bucket) -> str:
        """A bucket has digests of its template's path and of its text."""
        return cache_key(self._compiler, bucket.key, bucket.checksum)


def _compiled_templates() -> _CompiledTemplates | None:
    """Rendering works without a cache folder, only more slowly."""
    try:
        return _CompiledTemplates()
    except ToolError:
        return None


@cache
def _environment(folders: tuple[Path, ...]) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*folders, str(files("tinykiln.templates"))]),
        undefined=jinja2.StrictUndefined,
        autoescape=jinja2.select_autoescape(["html.j2", "xml.j2"]),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        bytecode_cache=_compiled_templates(),
    )
    environment.filters["byte_strings"] = byte_strings
    environment.filters["c_string"] = c_string
    environment.filters["c_type"] = c_type
    environment.filters["comment"] = comment
    environment.filters["numbers"] = numbers
    environment.filters["plus"] = plus
    environment.filters["times"] = times
    return environment


def render(template: str, /, **values: object) -> str:
    """Renders a file of `templates/`, named by its path there."""
    return render_from((), template, **values)


def render_from(folders: tuple[Path, ...], template: str, /, **values: object) -> str:
    """As `render`, but it looks in these folders first, also for what the template includes."""
    return _environment(folders).get_template(template).render(values)
