"""The benchmark writes its own tables into the manual."""

import sys

import pytest

from benchmarks.commands import run_timed
from benchmarks.pages import ROOT, markdown_table, write_column, write_section
from tinykiln.errors import InputError


@pytest.mark.parametrize(
    ("page", "section"),
    [
        ("README.md", "headline"),
        ("docs/performance.md", "plans"),
        ("docs/performance.md", "records"),
        ("docs/performance.md", "helium"),
        ("docs/performance.md", "estimates"),
        ("docs/performance.md", "int4"),
        ("docs/performance.md", "generated"),
        ("docs/performance.md", "front ends"),
        ("docs/performance.md", "cameras"),
        ("docs/performance.md", "published"),
        ("docs/performance.md", "full size"),
        ("docs/performance.md", "atmega2560"),
        ("docs/performance.md", "cortex-m0plus"),
        ("docs/performance.md", "rv32imac"),
        ("docs/performance.md", "commands"),
    ],
)
def test_a_table_replaces_only_its_own_section(page, section, tmp_path):
    original = (ROOT / page).read_text()
    copy = tmp_path / "page.md"
    copy.write_text(original)
    write_section(copy, section, "NEW TABLE")
    before, after = copy.read_text().split("NEW TABLE\n")
    assert original.startswith(before)
    assert original.endswith(after)
    assert "<!--" not in original[len(before) : -len(after)]


def test_a_page_without_the_section_is_left_alone(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("<!-- bench: plans -->\nText that follows")
    with pytest.raises(InputError, match="no section"):
        write_section(page, "plans", "table")
    assert page.read_text().endswith("Text that follows")


def test_a_column_is_added_once_and_leaves_the_others_as_they_are(tmp_path):
    def page_with(titles, *rows):
        return f"Text\n<!-- bench: t -->\n{markdown_table(titles, rows)}\n<!-- /bench -->\nMore"

    page = tmp_path / "page.md"
    page.write_text(page_with(["Model", "RAM"], ["kws", "1"], ["ad", "2"], ["Mean of 2", ""]))
    for figure in ("3", "4"):
        write_column(page, "t", 1, "M55", {"kws": figure, "Mean": "5"})
        rows = (["kws", figure, "1"], ["ad", "", "2"], ["Mean of 2", "5", ""])
        assert page.read_text() == page_with(["Model", "M55", "RAM"], *rows)


def test_a_command_that_fails_is_given_no_time(tmp_path):
    sleeps = run_timed([sys.executable, "-c", "import time; time.sleep(0.2)"], tmp_path, tmp_path)
    assert sleeps.seconds >= 0.2
    with pytest.raises(SystemExit, match="failed:\nno model"):
        run_timed([sys.executable, "-c", "exit('no model')"], tmp_path, tmp_path)
