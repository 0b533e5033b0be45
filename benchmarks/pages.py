"""Puts measured tables into the manual, between markers that are Markdown comments."""

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from tinykiln.errors import InputError

ROOT = Path(__file__).parents[1]


def markdown_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column has names, and the others have figures."""
    lines = [f"| {' | '.join(titles)} |", "|---|" + "---:|" * (len(titles) - 1)]
    lines += [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join(lines)


def _around_section(page: Path, name: str) -> tuple[str, str, str]:
    """The page up to the section's text, that text, and the rest."""
    start = f"<!-- bench: {name} -->"
    end = "<!-- /bench -->"
    before, _, rest = page.read_text("utf-8").partition(start)
    text, found, after = rest.partition(end)
    if not found:
        raise InputError(f"{page} has no section from {start} to {end}")
    return before + start, text.strip(), end + after


def write_section(page: Path, name: str, text: str) -> None:
    """Replaces what is between `<!-- bench: NAME -->` and the `<!-- /bench -->` after it."""
    before, _, after = _around_section(page, name)
    page.write_text(f"{before}\n{text}\n{after}", "utf-8")


def print_or_write(description: str | None, name: str, table: Callable[[], str]) -> None:
    """The command line of a benchmark that makes one section of the page on performance."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--write", action="store_true", help="put the table in the manual")
    arguments = parser.parse_args()
    text = table()
    print(text)
    if arguments.write:
        write_section(ROOT / "docs" / "performance.md", name, text)


def write_column(page: Path, name: str, place: int, title: str, cells: Mapping[str, str]) -> None:
    """Gives a section's table a column at `place`, instead of any that has the same title.

    A key of `cells` is how the name of its row begins. The other columns stay as they are.
    """
    _, text, _ = _around_section(page, name)
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    titles, _, *rows = lines
    if title in titles:
        former = titles.index(title)
        for line in (titles, *rows):
            del line[former]
    titles.insert(place, title)
    for row in rows:
        matching = (cell for start, cell in cells.items() if row[0].startswith(start))
        row.insert(place, next(matching, ""))
    write_section(page, name, markdown_table(titles, rows))
