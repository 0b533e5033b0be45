"""A report as the text of a JSON, JUnit XML, Markdown or HTML file."""

import json
import re
from importlib import metadata
from typing import Literal

from tinykiln.errors import InputError
from tinykiln.rendering import render
from tinykiln.reports import charts
from tinykiln.reports.model import Report

Form = Literal["json", "junit", "markdown", "html"]

_TEMPLATES = {"junit": "report.xml.j2", "markdown": "report.md.j2", "html": "report.html.j2"}
_LONGEST_NAME = 120
_ELLIPSIS = "..."


def render_report(report: Report, form: Form) -> str:
    if form == "json":
        return json.dumps(report.as_dict(), indent=2) + "\n"
    if form not in _TEMPLATES:
        raise InputError(f"unknown form {form!r}", hint=f"Use json, {', '.join(_TEMPLATES)}.")
    text = render(
        f"reports/{_TEMPLATES[form]}",
        report=report,
        n="{:,}".format,
        code=_code,
        prose=_prose,
        charts=charts,
        release=metadata.version("tinykiln"),
    )
    # XML has no way at all to write most control codes.
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


def _code(name: str, in_table: bool = True) -> str:
    """A name as Markdown code, the one form in which GitHub finds no mention, link or emoji."""
    text = " ".join(name.split()) or "?"
    if len(text) > _LONGEST_NAME:
        text = text[: _LONGEST_NAME - len(_ELLIPSIS)] + _ELLIPSIS
    if in_table:
        text = text.replace("|", "\\|")
    backticks = re.findall("`+", text)
    if not backticks:
        return f"`{text}`"
    # Code that holds backticks needs a longer run of them around it, and spaces in between.
    fence = max(backticks, key=len) + "`"
    return f"{fence} {text} {fence}"


def _prose(sentence: str) -> str:
    """A sentence on one line, with everything that Markdown would interpret escaped."""
    return re.sub(r"[\\`*_\[\]<>&|~$#@!]", r"\\\g<0>", " ".join(sentence.split()))
