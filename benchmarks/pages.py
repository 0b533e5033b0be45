"""Puts measured tables into the manual, between markers that are Markdown comments."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tinykiln.errors import InputError

ROOT = Path(__file__).parents[1]


def markdown_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column has names, and the others have figures."""
    lines = [f"| {' | '.join(titles)} |", "|---|" + "---:|" * (len(titles) - 1)]
    lines += [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join(lines)


def write_section(page: Path, name: str, text: str) -> None:
    """Replaces what is between `<!-- bench: NAME -->` and the `<!-- /bench -->` after it."""
    start = f"<!-- bench: {name} -->"
    end = "<!-- /bench -->"
    before, _, rest = page.read_text("utf-8").partition(start)
    _, found, after = rest.partition(end)
    if not found:
        raise InputError(f"{page} has no section from {start} to {end}")
    page.write_text(f"{before}{start}\n{text}\n{end}{after}", "utf-8")
