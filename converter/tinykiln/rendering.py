"""The Jinja environment that every generated file goes through."""

import re
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2

from tinykiln.cache import cache_directory
from tinykiln.errors import ToolError


def comment(text: object) -> str:
    """Users' text, unable to end a C comment, splice a line or form a trigraph."""
    return re.sub(r"[^ -~]|[*\\?]", "_", str(text))


def plus(number: int) -> str:
    """What follows a C expression to add a number to it, which for 0 is nothing."""
    return f" {'-' if number < 0 else '+'} {abs(number)}" if number else ""


def times(number: int) -> str:
    return f" * {number}" if number != 1 else ""


def numbers(values: Any) -> str:
    """A NumPy array as the lines of a C initialiser."""
    items, per_line = list(map(str, values.tolist())), 8 if values.itemsize > 2 else 16
    starts = range(0, len(items), per_line)
    return "\n".join(f"    {', '.join(items[at : at + per_line])}," for at in starts)


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Jinja keys these by each template's text. They are a saving, never a need."""

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def _compiled_templates() -> _CompiledTemplates | None:
    with suppress(ToolError):
        return _CompiledTemplates(str(cache_directory("templates")))
    return None


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(str(files("tinykiln.templates"))),
        undefined=jinja2.StrictUndefined,
        autoescape=jinja2.select_autoescape(["html.j2", "xml.j2"]),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        bytecode_cache=_compiled_templates(),
    )
    environment.filters["comment"] = comment
    environment.filters["numbers"] = numbers
    environment.filters["plus"] = plus
    environment.filters["times"] = times
    return environment


def render(template: str, /, **values: object) -> str:
    """Renders a file of `templates/`, named by its path there."""
    return _environment().get_template(template).render(values)
